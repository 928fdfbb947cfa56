import { guardKeys } from "./guard.js";

guardKeys();
