// A GraphQL server that counts how often its resolvers run.
import { ApolloServer } from "@apollo/server";
import { startStandaloneServer } from "@apollo/server/standalone";

const typeDefs = `
  directive @cacheControl(maxAge: Int, scope: CacheControlScope!, inheritMaxAge: Boolean) on FIELD_DEFINITION | OBJECT | INTERFACE | UNION
  enum CacheControlScope { PUBLIC PRIVATE }
  type Query {
    title(gated: Boolean): String @cacheControl(maxAge: 60, scope: PUBLIC)
    me: String @cacheControl(maxAge: 60, scope: PRIVATE)
    broken: String @cacheControl(maxAge: 60, scope: PUBLIC)
    runs: Int
    open: Boolean
  }
  type Mutation { rename(title: String!): String }
`;

let title = "first", runs = 0;
const gate = Promise.withResolvers();
const resolvers = {
  Query: {
    async title(_, { gated }) {
      runs++;
      if (gated) await gate.promise;
      return title;
    },
    me: (_, __, { user }) => user,
    broken() { throw new Error("broken"); },
    runs: () => runs,
    open() {
      gate.resolve();
      return true;
    },
  },
  Mutation: { rename: (_, args) => (title = args.title) },
};

await startStandaloneServer(new ApolloServer({ typeDefs, resolvers, allowBatchedHttpRequests: true }), {
  listen: { host: "127.0.0.1", port: Number(process.argv[2]) },
  context: async ({ req }) => ({ user: req.headers.authorization }),
});
