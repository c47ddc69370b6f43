import { cookies } from "next/headers";

export default async function Account() {
  return <main>{`Hello, ${(await cookies()).get("name")?.value ?? "stranger"}`}</main>;
}
