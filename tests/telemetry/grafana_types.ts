// test_dashboards.py appends a call to one of these functions for each dashboard and panel.
import type { Dashboard, FieldConfig, FieldConfigSource, Panel } from "@grafana/schema";
import type * as BarGauge from "@grafana/schema/dist/esm/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen";
import type * as Stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as Table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as TimeSeries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON spells an enum's member as its value.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type PanelOf<Options, Custom> = Json<
  Omit<Panel, "options" | "fieldConfig"> & {
    options?: Partial<Options>;
    fieldConfig?: Omit<FieldConfigSource, "defaults"> & {
      defaults: Omit<FieldConfig, "custom"> & { custom?: Partial<Custom> };
    };
  }
>;

declare function dashboard(json: Json<Dashboard>): void;
declare function bargauge(json: PanelOf<BarGauge.Options, never>): void;
declare function stat(json: PanelOf<Stat.Options, never>): void;
declare function table(json: PanelOf<Table.Options, Table.FieldConfig>): void;
declare function timeseries(json: PanelOf<TimeSeries.Options, TimeSeries.FieldConfig>): void;
