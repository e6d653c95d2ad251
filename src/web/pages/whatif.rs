//! The cache policies of each app side by side, and cost by compaction trigger.

use itertools::Itertools;

use super::page_context::PageContext;
use crate::{
    domain::Usd,
    export::human,
    query::{self, AppComparison, PolicyComparison, PolicyEffect, SampleSize, Scenario, TriggerCurve},
    web::{
        components::{
            Axis, Category, Cell, Chart, Color, Column, Link, Notice, Page, PageResult, Series, Table,
            cells::format_label,
        },
        context::RequestContext,
    },
};

const MAX_TRIGGER_CHARTS: usize = 4;
/// A trigger below the compacted size compacts on every turn. Its bar would flatten all others.
const MAX_CHARTED_COST_FACTOR: i64 = 3;
const MAX_SILENT_REPLAY_ERROR: f64 = 0.001;
const MAX_REASON_NOTICES: usize = 8;
const POLICY_NOTE: &str = "Each column shows how the app's cost would change, replayed with its real timing. \
    The advice also tries breakpoints and TTLs together and each finding's fix, and must save at least 1%.";

pub async fn show_whatif(request: RequestContext) -> PageResult {
    let sample_size = SampleSize::parse(&request.params)?;
    let mut context = PageContext::open(&request).await?;
    let comparison = query::compare_policies(&mut context.reader, &request.filter, sample_size).await?;
    let add_content = |page: &mut Page| {
        add_notices(page, &request, &comparison);
        page.add_component(build_policy_table(&request, &comparison.apps));
        add_trigger_charts(page, &comparison);
    };
    context.render_page("What-if", &comparison.total.measures, add_content).await
}

fn add_notices(page: &mut Page, request: &RequestContext, comparison: &PolicyComparison) {
    if comparison.sampled {
        let text = format!(
            "These figures are estimated from a sample of {} of {}. Each ± is a 95% confidence interval.",
            human::format_count(comparison.calls),
            human::format_quantity(comparison.total.measures.calls, "call")
        );
        page.add_component(Notice::new(text, None));
    }
    for app in comparison.apps.iter().filter(|app| app.replay_error > Some(MAX_SILENT_REPLAY_ERROR)) {
        let error = human::format_percent(app.replay_error);
        let text = format!("With nothing changed, the replay of {} is off by {error}.", format_label(&app.app));
        page.add_component(Notice::new(text, None));
    }
    let effects = comparison.apps.iter().flat_map(|app| &app.policies);
    let reasons = effects.filter(|effect| effect.saving_usd.is_none()).filter_map(|effect| effect.reason.as_ref());
    for reason in reasons.unique().take(MAX_REASON_NOTICES) {
        page.add_component(Notice::new(reason, None));
    }
    for (reason, unmodeled) in &comparison.unmodelled {
        let calls = human::format_quantity(unmodeled.calls as i64, "call");
        let link = unmodeled.examples.first().map(|id| Link::new("Example", request.link_to_call(id)));
        page.add_component(Notice::new(
            format!("Not modelled, and kept at the real cost: {calls} (`{reason}`)."),
            link,
        ));
    }
}

fn build_policy_table(request: &RequestContext, apps: &[AppComparison]) -> Table {
    let mut columns = vec![Column::new_label("App"), Column::new_number("Real cost")];
    for policy in Scenario::DEFAULT_NAMES {
        columns.push(Column::new_number(get_policy_title(policy)).hide_on_mobile());
    }
    columns.push(Column::new_label("Advice"));
    let rows = apps.iter().map(|app| build_policy_row(request, app));
    Table::new("Cache policies", columns).with_note(POLICY_NOTE).with_rows(rows)
}

fn build_policy_row(request: &RequestContext, app: &AppComparison) -> Vec<Cell> {
    let name = format_label(&app.app);
    let mut row = vec![
        Cell::new_link(name, request.link_with_params(&request.path, &[("app", name)])),
        human::format_dollars(app.cost_usd).into(),
    ];
    row.extend(app.policies.iter().map(build_effect_cell));
    let is_undecided = app.policies.iter().any(|effect| effect.saving_usd.is_none());
    row.push(match &app.recommendation {
        Some(PolicyEffect { policy, saving_usd: Some(saving), error_usd, .. }) => {
            let title = policy.split(',').map(get_policy_title).join(" + ");
            let amount = human::format_estimate(*saving, *error_usd, human::format_dollars);
            let are_refreshes_cheaper = app
                .policies
                .iter()
                .any(|effect| effect.policy == Scenario::REFRESH && effect.saving_usd > Some(*saving));
            let note = if are_refreshes_cheaper { "; refreshes save more, but need code" } else { "" };
            Cell::from(format!("{title} saves {amount}{note}")).with_class("good wrap")
        }
        _ if is_undecided => Cell::from("Cannot tell").with_class("muted"),
        _ => Cell::from("Keep as is").with_class("muted"),
    });
    row
}

fn build_effect_cell(effect: &PolicyEffect) -> Cell {
    let Some(saving) = effect.saving_usd else { return Cell::from("cannot tell").with_class("muted") };
    let amount = human::format_estimate(saving.abs(), effect.error_usd, human::format_dollars);
    if !effect.applies {
        Cell::from("does not apply").with_class("muted")
    } else if saving > Usd::ZERO {
        Cell::from(format!("−{amount}")).with_class("good")
    } else {
        Cell::from(format!("+{amount}")).with_class("bad")
    }
}

fn get_policy_title(name: &str) -> String {
    let title = match name {
        "ttl_5m" => "5-minute TTL",
        "ttl_1h" => "1-hour TTL",
        "auto_cache" => "Automatic caching",
        "system_breakpoint" => "System breakpoint",
        Scenario::REFRESH => "Cache refreshes",
        code => return format!("Fixing {code}"),
    };
    title.into()
}

fn add_trigger_charts(page: &mut Page, comparison: &PolicyComparison) {
    let curves = comparison.apps.iter().filter_map(|app| Some((format_label(&app.app), app.trigger_curve.as_ref()?)));
    let charts: Vec<_> = curves.take(MAX_TRIGGER_CHARTS).map(|(app, curve)| build_trigger_chart(app, curve)).collect();
    let text = if charts.is_empty() {
        let reasons = comparison.apps.iter().filter_map(|app| app.trigger_reason.as_ref());
        format!("Another compaction trigger: {}", reasons.unique().take(MAX_REASON_NOTICES).join(" "))
    } else {
        format!("The trigger curves are estimates. {}", comparison.trigger_assumptions.join(" "))
    };
    page.add_components(charts);
    page.add_component(Notice::new(text, None));
}

fn build_trigger_chart(app: &str, curve: &TriggerCurve) -> Chart {
    let max_cost = curve.baseline_usd.multiply_by(MAX_CHARTED_COST_FACTOR);
    let mut points = curve.points.clone();
    points.retain(|point| point.conversations_over_context_window == 0 && point.projected_usd <= max_cost);
    let categories = points.iter().map(|point| {
        let trigger = human::format_abbreviated(point.trigger as f64);
        let tooltip_title = format!("Trigger {trigger}: {}", human::format_quantity(point.compactions, "compaction"));
        Category { axis_label: trigger, tooltip_title, ..Category::default() }
    });
    let series = [
        Series::new_bars("At this trigger", Color::ACCENT, points.iter().map(|point| point.projected_usd.to_f64())),
        Series::new_line("As configured now", Color::ALERT, vec![Some(curve.baseline_usd.to_f64()); points.len()]),
    ];
    let advice = match &curve.recommendation {
        Some(best) if best.compactions == 0 => {
            format!("Not compacting at all would save about {}.", human::format_dollars(best.saving_usd))
        }
        Some(best) => {
            let trigger = human::format_abbreviated(best.trigger as f64);
            format!("A trigger of {trigger} would save about {}.", human::format_dollars(best.saving_usd))
        }
        None => "No other trigger is clearly cheaper.".into(),
    };
    let current = curve.current_trigger.map_or("The app does not compact now.".into(), |trigger| {
        format!("The app now compacts at {} tokens.", human::format_trigger(trigger))
    });
    Chart::new(format!("{app}: cost by compaction trigger"), Axis::Dollars, categories.collect(), series)
        .with_note(format!("{current} {advice}"))
        .with_half_width()
}
