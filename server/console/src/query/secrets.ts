// The browser stores statements in the clear, so one that may hold a secret is not stored at all.

const SIGNS = [
  /password|identified\s+by/i,
  /\b(cr|al)\w*\s+(user|role|source)\b/i,
  /fulmar_[0-9a-f]{16}/i,
  // A URL with a user and password, or a signed one.
  /:\/\/([^/'\s]*|[^/'\s@]*:[^']*)@/,
  /[?&][\w-]*(sig|signature|token|key|secret|credential)=/i,
];

export function mayHoldSecret(sql: string): boolean {
  return SIGNS.some((sign) => sign.test(sql));
}
