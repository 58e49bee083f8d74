"""The few shapes of panel that the dashboards use. A query is keyed by its legend or column."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders import common as style
from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | timeseries.Panel | table.Panel | bargauge.Panel
P = TypeVar("P", stat.Panel, timeseries.Panel, table.Panel, bargauge.Panel)
Queries = dict[str, str]

USD, SHARE, SECONDS, COUNT = "currencyUSD", "percentunit", "s", "short"

_SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")


def page(
    name: str,
    title: str,
    since: str,
    panels: Sequence[Panel],
    variables: Sequence[build.QueryVariable] = (),
) -> build.Dashboard:
    services = '{__name__=~"outlay_(usage|tool|refusal|run)_first_timestamp_seconds"}'
    service = choice("service", "Service", services, "agent_service")
    others = build.DashboardLink("Outlay").type(model.DashboardLinkType.DASHBOARDS)
    dashboard = (
        build.Dashboard(f"Outlay / {title}")
        .uid(f"outlay-{name}")
        .tags(["outlay"])
        .time(f"now-{since}", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["outlay"]).include_vars(True).keep_time(True))
        .with_variable(
            build.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(
            service.multi(True).include_all(True).all_value(".*").current(option("All", "$__all"))
        )
    )
    for variable in variables:
        dashboard.with_variable(variable)
    for number, panel in enumerate(panels, 1):
        dashboard.with_panel(panel.id(number))
    return dashboard


def choice(name: str, title: str, series: str, label: str) -> build.QueryVariable:
    return (
        build.QueryVariable(name)
        .label(title)
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def option(text: str, value: str) -> model.VariableOption:
    return model.VariableOption(selected=True, text=text, value=value)


def figure(
    title: str, advice: str, query: str, unit: str = COUNT, alarm_at: float | None = None
) -> stat.Panel:
    panel = _filled(stat.Panel(), title, advice, {title: query}, unit, instant=True)
    steps = {None: "text"} | ({} if alarm_at is None else {alarm_at: "red"})
    return (
        panel.span(6)
        .height(4)
        .no_value("none")
        .graph_mode(common.BigValueGraphMode.NONE)
        .reduce_options(_last_value())
        .thresholds(_thresholds(steps))
    )


def lines(title: str, advice: str, queries: Queries, unit: str = COUNT) -> timeseries.Panel:
    legend = (
        style.VizLegendOptions()
        .show_legend(True)
        .display_mode(common.LegendDisplayMode.LIST)
        .placement(common.LegendPlacement.BOTTOM)
    )
    panel = _filled(timeseries.Panel(), title, advice, queries, unit, instant=False)
    return panel.span(12).height(8).axis_soft_min(0).legend(legend)


def bars(title: str, advice: str, queries: Queries, unit: str = COUNT) -> timeseries.Panel:
    """Each bar is one step's growth. A step spans at least two samples a minute apart."""
    return (
        lines(title, advice, queries, unit)
        .draw_style(common.GraphDrawStyle.BARS)
        .bar_alignment(common.BarAlignment.BEFORE)
        .fill_opacity(80)
        .stacking(style.StackingConfig().mode(common.StackingMode.NORMAL))
        .interval("2m")
        .max_data_points(100)
    )


def meters(title: str, advice: str, queries: Queries) -> bargauge.Panel:
    return (
        _filled(bargauge.Panel(), title, advice, queries, SHARE, instant=True)
        .span(12)
        .height(8)
        .min(0)
        .max(1)
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .reduce_options(_last_value())
        .thresholds(_thresholds({None: "green", 0.9: "orange", 1: "red"}))
    )


def rows(
    title: str, advice: str, columns: Queries, units: dict[str, str] | None = None
) -> table.Panel:
    """A row for each set of labels, and a column for each query. The first column sorts them."""
    panel = _filled(table.Panel(), title, advice, columns, COUNT, instant=True, as_table=True)
    values = [f"Value #{letter}" for letter in ascii_uppercase] if len(columns) > 1 else ["Value"]
    layout = {
        "excludeByName": {"Time": True, "ledger": True},
        "renameByName": {"agent_service": "service"} | dict(zip(values, columns, strict=False)),
    }
    for column, unit in (units or {}).items():
        panel.override_by_name(column, [model.DynamicConfigValue(id_val="unit", value=unit)])
    return (
        panel.span(12)
        .height(8)
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        .sort_by([style.TableSortByFieldState().display_name(next(iter(columns))).desc(True)])
    )


def _filled(
    panel: P,
    title: str,
    advice: str,
    queries: Queries,
    unit: str,
    instant: bool,
    as_table: bool = False,
) -> P:
    for letter, (legend, text) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(text).legend_format(legend)
        if as_table:
            query.format(PromQueryFormat.TABLE)
        panel.with_target(query.instant() if instant else query.range())
    return panel.title(title).description(advice).datasource(_SOURCE).unit(unit)


def _last_value() -> style.ReduceDataOptions:
    return style.ReduceDataOptions().calcs(["lastNotNull"])


def _thresholds(colours: dict[float | None, str]) -> build.ThresholdsConfig:
    steps = [model.Threshold(value, colour) for value, colour in colours.items()]
    return build.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)
