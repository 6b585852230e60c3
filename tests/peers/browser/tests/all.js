// In one process, so that each browser starts once.

import { after } from "node:test";
import { closeBrowsers } from "./browsers.js";
import "./parts.js";
import "./faults.js";
import "./reader.js";
import "./access.js";
import "./leader.js";
import "./large.js";
import "./paper.js";

after(closeBrowsers);
