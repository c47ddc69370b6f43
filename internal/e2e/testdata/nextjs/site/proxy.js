import { NextResponse } from "next/server";

// The members' page is static, and only this stands between it and a stranger.
export function proxy(request) {
  if (request.cookies.get("session")?.value !== "valid") {
    return NextResponse.redirect(new URL("/", request.url));
  }
}

export const config = { matcher: "/members" };
