// An OpenID provider with the client `reins`, and an API that takes its tokens.

import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const origin = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(origin, {
  clients: [{
    client_id: "reins",
    client_secret: "a secret: with +odd% characters",
    application_type: "native",
    redirect_uris: ["http://127.0.0.1/callback"],
    grant_types: ["authorization_code", "refresh_token", "client_credentials"],
  }],
  scopes: ["openid", "offline_access", "calendar"],
  features: { clientCredentials: { enabled: true }, registration: { enabled: true }, revocation: { enabled: true } },
  // A refresh token that is used twice makes the provider revoke the whole grant.
  rotateRefreshToken: true,
  ttl: { AccessToken: 4 },
});
provider.on("grant.success", (context) => console.log(`issued for ${context.oidc.params.grant_type}`));
provider.on("grant.revoked", () => console.log("revoked"));

const handle = provider.callback();
server.on("request", async (request, response) => {
  if (request.url !== "/whoami") return handle(request, response);
  const bearer = request.headers.authorization?.replace("Bearer ", "") ?? "";
  const token = await provider.AccessToken.find(bearer) ?? await provider.ClientCredentials.find(bearer);
  response.writeHead(token ? 200 : 401).end(token ? token.accountId ?? `the client ${token.clientId}` : "");
});
console.log(`listening on ${origin}`);
