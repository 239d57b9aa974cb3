import { Activity, LogOut, Moon, SquareTerminal, Sun, Table2 } from "lucide-preact";
import { useEffect, useErrorBoundary, useMemo } from "preact/hooks";
import { Catalog } from "../api/catalog";
import { MonitorView } from "../monitor/MonitorView";
import { QueryView } from "../query/QueryView";
import { Workspace } from "../query/workspace";
import { TablesView } from "../tables/TablesView";
import { IconButton } from "../ui/IconButton";
import { ErrorNote } from "../ui/notes";
import { account, resume, signOut, type Account } from "./account";
import { link, route } from "./route";
import { Services } from "./services";
import { SignIn } from "./SignIn";
import { isDark, toggleTheme } from "./theme";
import "./shell.css";

const VIEWS = [
  { path: "query", title: "Query", Icon: SquareTerminal, View: QueryView },
  { path: "tables", title: "Tables", Icon: Table2, View: TablesView },
  { path: "monitor", title: "Monitor", Icon: Activity, View: MonitorView },
];

export function App() {
  useEffect(() => {
    void resume();
    addEventListener("hashchange", () => location.hash.startsWith("#token=") && resume());
  }, []);
  if (account.value === undefined) return null;
  return account.value ? <Console {...account.value} key={account.value} /> : <SignIn />;
}

function Console({ client, user }: Account) {
  const services = useMemo(() => {
    const catalog = new Catalog(client);
    return { client, catalog, workspace: new Workspace(client, catalog, user) };
  }, []);
  useEffect(() => {
    void services.catalog.refresh();
    return () => services.workspace.cancelAll();
  }, []);
  const shown = VIEWS.find(({ path }) => path === route.value[0]) ?? VIEWS[0];
  const [fault, forgetFault] = useErrorBoundary();
  useEffect(forgetFault, [shown]);
  return (
    <Services.Provider value={services}>
      <header class="top">
        <span class="brand">
          <img src="console/icon.svg" alt="" width={22} height={22} /> <b>Fulmar</b>
        </span>
        <nav>
          {VIEWS.map(({ path, title, Icon }) => (
            <a href={link(path)} aria-current={path === shown.path ? "page" : undefined}>
              <Icon /> {title}
            </a>
          ))}
        </nav>
        <span class="user">{user}</span>
        <IconButton Icon={isDark.value ? Sun : Moon} label="Switch theme" onClick={toggleTheme} />
        <IconButton Icon={LogOut} label="Sign out" onClick={signOut} />
      </header>
      {fault ? <ErrorNote error={fault} /> : <shown.View />}
    </Services.Provider>
  );
}
