export { Client, ConfigurationError, type Attributes, type Check, type Options } from "./client";
export { type Decision, type Outcome } from "./decision";
export { admit, middleware, refuse, type Gate, type Hooks } from "./middleware";
