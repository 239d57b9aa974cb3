// What every view of a signed-in user shares.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Catalog } from "../api/catalog";
import type { Client } from "../api/client";
import type { Workspace } from "../query/workspace";

export const Services = createContext<{ client: Client; catalog: Catalog; workspace: Workspace }>(
  null!,
);

export const useServices = () => useContext(Services);
