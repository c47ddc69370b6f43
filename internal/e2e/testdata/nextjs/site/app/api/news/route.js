import { writeFile } from "node:fs/promises";
import { revalidatePath } from "next/cache";
import { draftMode } from "next/headers";

export async function POST(request) {
  await writeFile("news.txt", await request.text());
  revalidatePath("/news");
  return new Response(null, { status: 204 });
}

export async function PUT() {
  (await draftMode()).enable();
  return new Response(null, { status: 204 });
}
