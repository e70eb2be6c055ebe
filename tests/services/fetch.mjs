// node fetch.mjs METHOD URL < body: the response's body goes to stdout and its head to stderr.
import { buffer } from "node:stream/consumers";

const [method, url] = process.argv.slice(2);
const body = await buffer(process.stdin);
const response = await fetch(url, { method, body: body.length > 0 ? body : undefined });

const headers = Object.fromEntries([...response.headers].map(([name, value]) => [name, [value]]));
process.stderr.write(JSON.stringify({ status: response.status, headers }));
process.stdout.write(Buffer.from(await response.arrayBuffer()));
