import { readFile } from "node:fs/promises";
import { draftMode } from "next/headers";

export const revalidate = 3600;

export default async function News() {
  const { isEnabled } = await draftMode();
  return <main>{isEnabled ? "Unpublished news" : await readFile("news.txt", "utf8")}</main>;
}
