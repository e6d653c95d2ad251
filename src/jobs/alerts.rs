//! Raises alerts. The database records each alert, so that it is raised once across restarts and servers.

use std::time::Duration;

use super::webhook::Webhook;
use crate::{
    config::Config,
    domain::{LabelKey, Micros, time},
    export::human,
    query::{self, Budget, Filter, Finding, Group, LedgerReader, Measures, NO_LABEL, Params},
    store::{NewAlert, Result, Store},
    system::get_current_time,
};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// An unpriced model raises an alert only for calls of this age or less, so that importing old logs does not.
const MAX_UNPRICED_CALL_AGE: Micros = time::DAY;
/// An app's cache read share in the recent period is compared with that of the baseline period before it.
const RECENT_PERIOD: Micros = time::HOUR;
const BASELINE_PERIOD: Micros = 7 * time::DAY;
/// Both periods need this many calls.
const MIN_CALLS_FOR_SHARE: i64 = 20;
/// An app with a lower baseline share does not depend on caching.
const MIN_BASELINE_SHARE: f64 = 0.3;
/// An alert is raised below this fraction of the baseline share,
const DROP_RATIO: f64 = 0.5;
/// and can be raised again after the share has returned to this fraction.
const RECOVERY_RATIO: f64 = 0.8;
/// A drop waits this many checks for analysis, so that its alert can name the cause.
const MAX_DEFERRED_CHECKS: u32 = 15;

/// An app whose cache read share is known for both periods.
struct ShareComparison {
    app: String,
    recent_share: f64,
    baseline_share: f64,
    recent_filter: Filter,
    baseline_filter: Filter,
}

/// Checks and deliveries run concurrently, so that a slow webhook delays no check.
pub async fn run_alert_loop(store: Store, config: Config, webhook: Webhook) {
    tokio::join!(run_check_loop(&store, &config), webhook.run_delivery_loop(&store));
}

async fn run_check_loop(store: &Store, config: &Config) {
    let mut deferred_checks = 0;
    loop {
        if let Err(error) = check_conditions(store, config, &mut deferred_checks).await {
            tracing::error!(error = error.to_string(), "cannot check alerts");
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

async fn check_conditions(store: &Store, config: &Config, deferred_checks: &mut u32) -> Result<()> {
    let now = get_current_time();
    let mut reader = LedgerReader::open_unrestricted(store).await?;
    let mut alerts = find_unpriced_models(&mut reader, now).await?;
    for budget in &config.budgets {
        alerts.extend(find_crossed_thresholds(&mut reader, config, budget, now).await?);
    }
    let mut read = store.begin_read().await?;
    let mut recovered_names = Vec::new();
    *deferred_checks += 1;
    if *deferred_checks > MAX_DEFERRED_CHECKS || reader.count_pending_calls().await? == 0 {
        *deferred_checks = 0;
        for comparison in compare_read_shares(&mut reader, now).await? {
            let name = format!("cache {}", comparison.app);
            let is_raised = read.is_alert_raised(&name).await?;
            if is_raised && comparison.has_recovered() {
                recovered_names.push(name);
            } else if !is_raised && comparison.has_dropped() {
                alerts.push(NewAlert { name, message: Some(describe_drop(&mut reader, config, &comparison).await?) });
            }
        }
    }
    let mut new_alerts = Vec::new();
    for alert in alerts {
        if !read.is_alert_raised(&alert.name).await? {
            new_alerts.push(alert);
        }
    }
    drop((reader, read));
    if new_alerts.is_empty() && recovered_names.is_empty() {
        return Ok(());
    }
    let mut write = store.begin_write().await?;
    write.insert_alerts(new_alerts, now).await?;
    for name in recovered_names {
        write.delete_delivered_alert(&name).await?;
    }
    write.commit().await
}

/// The end of the periods that are checked. It allows for clock skew, and is aligned with the rollups.
fn get_period_end(now: Micros) -> Micros {
    time::round_up(now + time::MINUTE, time::QUARTER_HOUR)
}

async fn find_unpriced_models(reader: &mut LedgerReader, now: Micros) -> Result<Vec<NewAlert>> {
    let end = get_period_end(now);
    let recent_filter = Filter::default().with_time_range(end - MAX_UNPRICED_CALL_AGE..end);
    let by_model = query::get_report(reader, &recent_filter, &[Group::Model]).await?;
    let mut alerts = Vec::new();
    for (keys, _) in by_model.rows.iter().filter(|(_, measures)| measures.unpriced_calls > 0) {
        let model = keys[0].as_text();
        let message = format!(
            "The model {} has no price, so its calls are left out of every total. Add it to Tollbook's config file.",
            escape_label(model)
        );
        alerts.push(NewAlert { name: format!("unpriced {model}"), message: Some(message) });
    }
    Ok(alerts)
}

async fn find_crossed_thresholds(
    reader: &mut LedgerReader,
    config: &Config,
    budget: &Budget,
    now: Micros,
) -> Result<Vec<NewAlert>> {
    let status = query::get_budget_status(reader, budget, now).await?;
    let is_crossed = |percent: &u32| status.spent_usd.multiply_by(100) >= budget.monthly.multiply_by(*percent);
    let crossed: Vec<_> = budget.thresholds.iter().copied().filter(is_crossed).collect();
    let Some(highest) = crossed.last().copied() else { return Ok(Vec::new()) };
    let message = format!(
        "The budget {} has passed {highest}%: {} of {} in {}. At this pace the month ends at {}.{}",
        escape_label(&budget.name),
        human::format_dollars(status.spent_usd),
        human::format_dollars(budget.monthly),
        status.month,
        human::format_dollars(status.forecast_usd),
        format_link(config, "/", &budget.params.with("period", "month")),
    );
    // When spend crosses several thresholds at once, only the highest is sent.
    let to_alert = |percent: u32| NewAlert {
        name: format!("budget {} {} {} {percent}", budget.name, budget.monthly, status.month),
        message: (percent == highest).then(|| message.clone()),
    };
    Ok(crossed.into_iter().map(to_alert).collect())
}

async fn compare_read_shares(reader: &mut LedgerReader, now: Micros) -> Result<Vec<ShareComparison>> {
    let recent_start = get_period_end(now) - RECENT_PERIOD;
    let recent_filter = Filter::default().with_time_range(recent_start..recent_start + RECENT_PERIOD);
    let baseline_filter = Filter::default().with_time_range(recent_start - BASELINE_PERIOD..recent_start);
    let recent = query::get_report(reader, &recent_filter, &[Group::APP]).await?;
    let baseline = query::get_report(reader, &baseline_filter, &[Group::APP]).await?;
    let get_share =
        |measures: &Measures| if measures.calls >= MIN_CALLS_FOR_SHARE { measures.compute_read_share() } else { None };
    let mut comparisons = Vec::new();
    for (keys, measures) in &recent.rows {
        if let Some(recent_share) = get_share(measures)
            && let Some(baseline_share) = baseline.rows.get(keys).and_then(get_share)
        {
            let app = keys[0].as_text();
            comparisons.push(ShareComparison {
                app: app.into(),
                recent_share,
                baseline_share,
                recent_filter: recent_filter.with_label(LabelKey::App, app),
                baseline_filter: baseline_filter.with_label(LabelKey::App, app),
            });
        }
    }
    Ok(comparisons)
}

impl ShareComparison {
    fn has_dropped(&self) -> bool {
        self.baseline_share >= MIN_BASELINE_SHARE && self.recent_share < self.baseline_share * DROP_RATIO
    }

    fn has_recovered(&self) -> bool {
        self.recent_share >= self.baseline_share * RECOVERY_RATIO
    }
}

async fn describe_drop(reader: &mut LedgerReader, config: &Config, comparison: &ShareComparison) -> Result<String> {
    let recent_findings = query::list_findings(reader, &comparison.recent_filter, 0).await?.findings;
    let baseline_findings = query::list_findings(reader, &comparison.baseline_filter, 0).await?.findings;
    let is_new =
        |finding: &&Finding| baseline_findings.iter().all(|old| old.code != finding.code || old.calls <= finding.calls);
    let cause = recent_findings.iter().find(is_new).or(recent_findings.first()).map_or_default(|finding| {
        let location = finding.path.as_ref().map_or_default(|path| format!(" at {path}"));
        let amount = human::format_dollars(finding.miss_cost_usd);
        format!(" Most expensive new finding: {} ({}{location}), {amount} so far.", finding.title, finding.code)
    });
    let app = if comparison.app.is_empty() { NO_LABEL } else { &comparison.app };
    Ok(format!(
        "The cache read share of {} fell from {} to {} in the last hour.{cause}{}",
        escape_label(app),
        human::format_percent(Some(comparison.baseline_share)),
        human::format_percent(Some(comparison.recent_share)),
        format_link(config, "/cache", &Params::default().with("app", app).with("period", "today")),
    ))
}

/// With a leading space. Empty without `dashboard_url`.
fn format_link(config: &Config, path: &str, params: &Params) -> String {
    config.dashboard_url.as_ref().map_or_default(|base| format!(" {}{path}{params}", base.trim_end_matches('/')))
}

/// In Slack, these characters would let a label mention a channel or forge a link.
fn escape_label(label: &str) -> String {
    format!("`{}`", label.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'"))
}
