export default async function Search({ searchParams }) {
  return <main>{`Came from ${(await searchParams).utm_source ?? "nowhere"}`}</main>;
}
