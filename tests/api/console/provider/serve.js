// A real OpenID provider on loopback. It prints its address, and runs until its input is closed.
// Its arguments are a JSON file of accounts, which is read at each sign-in, and the redirect URIs.
// The pages are our own, because the package's sample pages load a font from the internet.

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [accountsFile, ...redirect_uris] = process.argv.slice(2);
const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
// The console is on 127.0.0.1. Under another name, the provider is another site to the browser.
const issuer = `http://localhost:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  clients: [
    { client_id: "console", client_secret: "a-dummy-secret", redirect_uris },
    { client_id: "public", token_endpoint_auth_method: "none", redirect_uris },
  ],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["a-dummy-key"] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["roles", "org"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, ...JSON.parse(readFileSync(accountsFile))[sub] }),
  }),
  renderError: (context, error) => (context.body = error),
});

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end(`<form method="post"><label>Account <input name="account"></label>
      <button>Log in</button><button name="cancel" value="1">Cancel</button></form>`);
  }
  const form = new URLSearchParams(await text(request));
  if (form.has("cancel")) {
    const refusal = { error: "access_denied", error_description: "The <b>user</b> cancelled" };
    return provider.interactionFinished(request, response, refusal);
  }
  const accountId = form.get("account");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const protocol = provider.callback();
server.on("request", (request, response) =>
  (request.url.startsWith("/interaction/") ? interact : protocol)(request, response),
);
console.log(`issuer ${issuer}`);
process.stdin.on("end", () => process.exit()).resume();
