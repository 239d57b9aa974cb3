// Serves the console from its sources, and passes all else to a server on this machine.
// Usage: node dev.mjs [the server's port] [the port to listen on]

import { createServer, request } from "node:http";
import { extname } from "node:path";
import { pipeline } from "node:stream";
import { bundle } from "./bundle.mjs";

const HOST = "127.0.0.1";
const TYPES = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
};
const [serverPort = 7480, port = 7490] = process.argv.slice(2);
let files = new Map();

createServer(async (asked, answer) => {
  // esbuild prints its own errors.
  if (asked.url === "/") files = await bundle().catch(() => files);
  const name = asked.url === "/" ? "index.html" : asked.url.replace("/console/", "");
  if (files.has(name)) {
    answer.setHeader("content-type", `${TYPES[extname(name)] ?? "text/plain"}; charset=utf-8`);
    return answer.end(files.get(name));
  }
  const { url: path, method, headers } = asked;
  const passed = request({ host: HOST, port: serverPort, path, method, headers }, (reply) =>
    pipeline(reply, answer.writeHead(reply.statusCode, reply.headers), () => {}),
  );
  passed.on("error", () => answer.destroy());
  answer.on("close", () => answer.writableFinished || passed.destroy());
  asked.pipe(passed);
}).listen(port, HOST, () => console.log(`http://${HOST}:${port}/`));
