// A real OpenID provider on loopback. Each client is a user, who gets JWTs by client credentials.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const { port, keys, users } = JSON.parse(process.argv[2]);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys },
  clients: Object.keys(users).map((name) => ({
    client_id: name,
    client_secret: "secret",
    grant_types: ["client_credentials"],
    id_token_signed_response_alg: keys[0].alg,
    redirect_uris: [],
    response_types: [],
  })),
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({
        audience,
        scope: "",
        accessTokenFormat: "jwt",
        jwt: { sign: { alg: keys[0].alg, kid: keys[0].kid } },
      }),
    },
  },
  extraTokenClaims: (_, token) => users[token.clientId],
});

let keyFetches = 0;
const handle = provider.callback();
createServer((request, response) => {
  if (request.url === "/key-fetches") return response.end(String(keyFetches));
  if (request.url === "/jwks") keyFetches += 1;
  handle(request, response);
}).listen(port, "127.0.0.1", () => console.log("listening"));
