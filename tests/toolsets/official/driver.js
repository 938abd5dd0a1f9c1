// Connects an official TypeScript client to a server. It then reads one request a line from
// standard input, as [method, ...arguments], and prints each answer as a line of JSON.
import { createInterface } from "node:readline";

const { kind, url, headers } = JSON.parse(process.argv[2]);
const isFirstSdk = kind === "v1";
const { Client, StreamableHTTPClientTransport } = isFirstSdk
  ? {
      ...(await import("@modelcontextprotocol/sdk/client/index.js")),
      ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
    }
  : await import("@modelcontextprotocol/client");

const options = kind === "v2-newest" ? { versionNegotiation: { mode: "auto" } } : {};
const client = new Client({ name: "driver", version: "1" }, options);
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });
const print = (value) => console.log(JSON.stringify(value));

client.onerror = (error) => print({ error: String(error) });
await client.connect(transport);

const methods = {
  version: () => transport.protocolVersion,
  list: () => client.listTools(),
  call(name, args) {
    const [request, options] = [{ name, arguments: args }, { onprogress: print }];
    return client.callTool(request, ...(isFirstSdk ? [undefined, options] : [options]));
  },
};
for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...args] = JSON.parse(line);
  print(await methods[method](...args));
}
client.onerror = undefined;
await client.close();
