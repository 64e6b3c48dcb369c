// The application that clients/cases.yaml describes.
const { EventEmitter, once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");
const { Client, Hold, admit, middleware, refuse } = require("weir-client");
const { WebSocketServer } = require("ws");

const { url, token, timeout, on_error: onError, ca } = JSON.parse(process.env.APP_CONFIG);
const client = new Client({ url, token, timeoutMs: timeout * 1000, onError, tls: ca && { ca: fs.readFileSync(ca) } });
const events = new EventEmitter();

const site = express.Router();
site.use(
  middleware(client, {
    attributes: (req) => ({ plan: req.get("App-Plan") }),
    authenticate: async (req) => {
      if (req.get("App-User") === "crash") throw new Error("forged user");
      return req.get("App-User") && { user: req.get("App-User") };
    },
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
site.get("/work", async (req, res) => {
  const { query, weir } = req;
  const decision = query.action ? await weir.check(query.action) : weir.decision;
  if (!decision.allowed) return refuse(res, decision);
  if ("drip" in query) {
    const timer = setInterval(() => res.write("drip\n"), 20);
    return res.on("close", () => clearInterval(timer));
  }
  if ("late" in query) res.write("first\n");
  if ("lose" in query) await Promise.all([client.finish(decision.ticket), once(weir.signal, "abort")]);
  await sleep(Number(query.busy ?? 0));
  if (query.tokens) weir.setCost("tokens", Number(query.tokens));
  if (query.outcome) weir.setStatus(Number(query.outcome));
  if ("crash" in query) throw new Error("crash");
  res.status(Number(query.status ?? 200)).end("done\n");
});
site.use((req, res) => {
  events.emit("release");
  const bypass = [...Object.keys(req.headers), ...Object.keys(req.headersDistinct), ...req.rawHeaders].some((text) => /^x-(bypass|edge)$/i.test(text));
  res.json({ degraded: req.weir.decision.degraded, bypass });
});

const app = express().set("trust proxy", true);
app.post("/check", express.json({ limit: "8mb", type: () => true }), async (req, res) => {
  const decision = await client.check(req.body);
  res.json({ ...decision, waits: decision.retryAfterMs > 0, used: decision.rules[0]?.used });
});
app.get("/job", async (req, res) => {
  const job = { action: "job", attributes: { host: req.hostname } };
  const first = await client.check(job);
  const hold = new Hold(client, first);
  const renewed = await client.renew(first.ticket);
  const impatient = await client.check({ ...job, waitMs: 10 });
  const waiting = client.check({ ...job, waitMs: 60_000 });
  await sleep(50).then(() => hold.finish());
  const { ticket } = await waiting;
  const answers = [renewed, impatient.reason, await client.finish(ticket, { cost: -1 }), await client.finish(ticket), await client.finish(ticket)];
  res.json({ answers });
});
app.use("/app", site);
app.use((error, req, res, next) => {
  console.error(`tracked: ${JSON.stringify([req.headers, req.headersDistinct, req.rawHeaders]).includes("a secret") ? "a secret" : "nothing"}`);
  next(error);
});

const server = http.createServer({ maxHeaderSize: 100_000 }, app);
const verifyClient = async ({ req }, done) => {
  const { decision } = await admit(client, req);
  done(decision.allowed, decision.status, undefined, decision.headers);
};
new WebSocketServer({ server, verifyClient }).on("connection", (socket) => socket.send("hello"));
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
