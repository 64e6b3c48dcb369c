export { Client, ConfigurationError, type Answer, type Attributes, type Check, type Options, type Result } from "./client";
export { type Decision, type Outcome } from "./decision";
export { Hold } from "./hold";
export { admit, middleware, refuse, type Gate, type Hooks } from "./middleware";
