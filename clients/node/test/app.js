// The application that clients/cases.yaml describes.
const { EventEmitter, once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const express = require("express");
const { Client, admit, middleware, refuse } = require("weir-client");
const { WebSocketServer } = require("ws");

const { url, token, timeout, on_error: onError, ca } = JSON.parse(process.env.APP_CONFIG);
const client = new Client({ url, token, timeoutMs: timeout * 1000, onError, tls: ca && { ca: fs.readFileSync(ca) } });
const events = new EventEmitter();

const site = express.Router();
site.use(
  middleware(client, {
    attributes: (req) => ({ plan: req.get("App-Plan") }),
    authenticate: async (req) => req.get("App-User") && { user: req.get("App-User") },
    refuse: (req, res, decision) => (req.get("App-Redirect") ? res.redirect(303, "/sorry") : refuse(res, decision)),
  }),
);
site.get("/action", async (req, res) => {
  if (req.query.as) await req.weir.report({ user: req.query.as });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, Number(req.query.busy ?? 0));
  const decision = await req.weir.check("export", { cost: Number(req.query.cost ?? 1), peek: "peek" in req.query });
  if (decision.allowed) res.json({ degraded: decision.degraded });
  else refuse(res, decision);
});
site.get("/stream", async (req, res) => {
  res.write("first\n");
  await once(events, "release");
  res.end("second\n");
});
site.use((req, res) => {
  events.emit("release");
  const bypass = "x-bypass" in req.headers || "x-bypass" in req.headersDistinct || req.rawHeaders.some((text) => /^x-bypass$/i.test(text));
  res.json({ degraded: req.weir.decision.degraded, bypass });
});

const app = express().set("trust proxy", true);
app.post("/check", express.json({ limit: "8mb", type: () => true }), async (req, res) => {
  const decision = await client.check(req.body);
  res.json({ ...decision, waits: decision.retryAfterMs > 0 });
});
app.use("/app", site);

const server = http.createServer({ maxHeaderSize: 100_000 }, app);
const verifyClient = async ({ req }, done) => {
  const { decision } = await admit(client, req);
  done(decision.allowed, decision.status, undefined, decision.headers);
};
new WebSocketServer({ server, verifyClient }).on("connection", (socket) => socket.send("hello"));
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
