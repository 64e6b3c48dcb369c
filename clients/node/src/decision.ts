import type { Reply } from "./transport";

/** One limit's part in a decision, as the server wrote it. */
export interface Outcome {
  name: string;
  mode: string;
  over: boolean;
  limit: number;
  period_ms: number;
  used: number;
  remaining: number;
  reset_ms: number;
  burst?: number;
  unit?: string;
  key?: string;
  concurrent?: boolean;
}

export interface Decision {
  allowed: boolean;
  /** The status to refuse with, or 200. */
  status: number;
  /** The server's reason, or "invalid" or "unavailable". */
  reason: string;
  rule?: string;
  retryAfterMs?: number;
  /** How long to hold an admitted request, which is past a soft limit. */
  delayMs?: number;
  /** Stands for what the request holds, until it is finished. */
  ticket?: string;
  /** How long its slots last unless they are renewed. */
  leaseMs?: number;
  /** The verdict does not rest on the true tally. */
  degraded: boolean;
  rules: Outcome[];
  /** The headers for the response, named in lower case. */
  headers: Record<string, string>;
  /** The request headers that the application must not see. */
  strip: string[];
}

/** A decision that no rule had a part in. */
export function unjudged(status: number, reason: "invalid" | "unavailable"): Decision {
  return { allowed: status === 200, status, reason, degraded: reason === "unavailable", rules: [], headers: {}, strip: [] };
}

/** The decision in a reply, if it holds one. */
export function parse({ status, headers, body }: Reply): Decision | undefined {
  let fields: (Partial<Decision> & { retry_after_ms?: number; delay_ms?: number; lease_ms?: number }) | null;
  try {
    fields = JSON.parse(body) as typeof fields;
  } catch {
    return undefined;
  }
  if (typeof fields?.allowed !== "boolean") return undefined;
  const { allowed, reason = "", rule, retry_after_ms: retryAfterMs, degraded = false, rules = [], strip = [] } = fields;
  const held = { ticket: fields.ticket, delayMs: fields.delay_ms, leaseMs: fields.lease_ms };
  const limits = Object.entries(headers).filter(([name]) => /^((x-)?ratelimit|retry-after$)/.test(name));
  return { allowed, status, reason, rule, retryAfterMs, degraded, rules, strip, ...held, headers: Object.fromEntries(limits) as Record<string, string> };
}

const TYPES = "https://iana.org/assignments/http-problem-types#";
const QUOTA = { type: TYPES + "quota-exceeded", title: "Quota Exceeded" };
const CAPACITY = { type: TYPES + "temporary-reduced-capacity", title: "Temporary Reduced Capacity" };
const ABNORMAL = { type: TYPES + "abnormal-usage-detected", title: "Abnormal Usage Detected" };
const PROBLEMS: Record<string, object> = {
  blocked: ABNORMAL,
  banned: ABNORMAL,
  duplicate: { type: "about:blank", title: "Conflict" },
  store_error: CAPACITY,
  unavailable: CAPACITY,
  invalid: { type: "about:blank", title: "Invalid Request" },
};

/** A refusal as an RFC 9457 problem. It leaves out the keys, which are not the client's business. */
export function problem({ status, reason, rule, rules }: Decision): object {
  const over = rules.filter((o) => o.over && o.mode === "enforce").map((o) => o.name);
  return {
    ...(PROBLEMS[reason] ?? QUOTA),
    status,
    "violated-policies": [...new Set(rule ? [rule, ...over] : over)],
  };
}
