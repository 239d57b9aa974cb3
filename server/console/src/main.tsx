import { render } from "preact";
import "./ui/base.css";
import "./ui/controls.css";
import "./ui/notes.css";
import "./ui/panels.css";
import { App } from "./shell/App";

render(<App />, document.body);
