// Usage: express_rate_limit.js SETUP < HITS. See e2e/peers_test.go.
const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const http = require("node:http");
const { compileFunction } = require("node:vm");
const express = require("express");
const { rateLimit } = require("express-rate-limit");

/** @param {string} setup The file of statements that mount the limiters on `app`. */
async function main(setup) {
  let now = 0;
  Date.now = () => now;
  const app = express().set("trust proxy", 1);
  compileFunction(readFileSync(setup, "utf8"), ["app", "rateLimit"])(app, rateLimit);
  app.use((req, res) => res.sendStatus(Number(req.get("App-Status") ?? 200)));
  const server = app.listen(0, "127.0.0.1");
  server.keepAliveTimeout = 0;
  await once(server, "listening");

  const to = { host: "127.0.0.1", port: server.address().port, agent: new http.Agent({ keepAlive: true }) };
  const answers = [];
  for (const hit of JSON.parse(readFileSync(0, "utf8"))) {
    now = hit.time / 1000;
    const headers = { ...hit.header, "X-Forwarded-For": hit.ip };
    const [reply] = await once(http.request({ ...to, method: hit.method, path: hit.uri, headers }).end(), "response");
    await once(reply.resume(), "end");
    answers.push({ status: reply.statusCode, header: reply.headers });
  }
  console.log(JSON.stringify(answers));
  server.close();
}

main(process.argv[2]);
