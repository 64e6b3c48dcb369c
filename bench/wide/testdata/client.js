// @ts-check
const { createInterface } = require("node:readline");
const { Client } = require("../../../clients/node");

/** @param {string} url @returns {Promise<void>} */
async function main(url) {
  const client = new Client({ url, timeoutMs: 60_000 });
  for await (const line of createInterface({ input: process.stdin })) {
    let admitted = 0;
    for (const attributes of JSON.parse(line)) {
      const decision = await client.check({ attributes });
      if (decision.degraded) throw new Error("the server gave no verdict");
      if (decision.ticket) await client.finish(decision.ticket, { status: 200, cost: { tokens: 812 } });
      if (decision.allowed) admitted++;
    }
    console.log(String(admitted));
  }
}

main(process.argv[2]);
