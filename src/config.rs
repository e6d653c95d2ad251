//! The config file: the operator's own prices, budgets and alerts.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use serde::Deserialize;
use toml::Spanned;

use crate::{
    domain::Usd,
    pricing::{Alias, BoundedDecimal, ConfigError, Discount, Model, PriceCatalog},
    query::{Budget, Filter, Params},
};

const DEFAULT_THRESHOLDS: [u32; 2] = [80, 100];
const PRICE_TABLES: [&str; 3] = ["model", "alias", "discount"];
const VALID_THRESHOLDS: RangeInclusive<u32> = 1..=1000;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub catalog: Arc<PriceCatalog>,
    /// The models, aliases and discounts, as TOML. `None` without any.
    pub price_tables: Option<String>,
    pub budgets: Vec<Budget>,
    pub webhook: Option<reqwest::Url>,
    /// The dashboard's public URL, for links in alerts.
    pub dashboard_url: Option<String>,
    /// Names the billing account in statements and FOCUS exports.
    pub organization: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    organization: Option<String>,
    model: Vec<Model>,
    alias: Vec<Alias>,
    discount: Vec<Discount>,
    budget: Vec<BudgetTable>,
    alerts: AlertsTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BudgetTable {
    name: Spanned<String>,
    monthly_usd: BoundedDecimal<{ u32::MAX }, 6>,
    thresholds: Option<Vec<u32>>,
    app: Option<String>,
    user: Option<String>,
    #[serde(default)]
    tag: BTreeMap<String, String>,
    tz: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct AlertsTable {
    webhook: Option<Spanned<String>>,
    dashboard_url: Option<String>,
}

impl Config {
    /// An error message starts with the line number.
    pub fn parse(text: &str) -> Result<Config, String> {
        let file = toml::from_str(text)
            .map_err(|error| ConfigError { span: error.span().unwrap_or_default(), message: error.message().into() });
        file.and_then(|file| Config::from_file(file, extract_price_tables(text))).map_err(
            |ConfigError { span, message }| {
                let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
                let hint = if message.ends_with("map, expected a sequence") {
                    "; this table takes double brackets"
                } else {
                    ""
                };
                format!("line {line}: {message}{hint}")
            },
        )
    }

    fn from_file(file: ConfigFile, price_tables: Option<String>) -> Result<Config, ConfigError> {
        let catalog = PriceCatalog::from_config(file.model, file.alias, file.discount)?;
        let mut budgets: Vec<Budget> = Vec::new();
        for table in file.budget {
            let span = table.name.span();
            if budgets.iter().any(|other| other.name == *table.name.get_ref()) {
                return Err(ConfigError { span, message: "two budgets have this name".into() });
            }
            budgets.push(table.into_budget(&catalog).map_err(|message| ConfigError { span, message })?);
        }
        Ok(Config {
            catalog: Arc::new(catalog),
            price_tables,
            budgets,
            webhook: file.alerts.webhook.as_ref().map(parse_webhook).transpose()?,
            dashboard_url: file.alerts.dashboard_url,
            organization: file.organization,
        })
    }
}

/// Comments, spacing and the other tables do not affect it.
fn extract_price_tables(text: &str) -> Option<String> {
    let mut tables: toml::Table = toml::from_str(text).ok()?;
    tables.retain(|name, _| PRICE_TABLES.contains(&name));
    (!tables.is_empty()).then(|| tables.to_string())
}

fn parse_webhook(text: &Spanned<String>) -> Result<reqwest::Url, ConfigError> {
    match reqwest::Url::parse(text.get_ref()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(ConfigError { span: text.span(), message: "`webhook` must be an http or https URL".into() }),
    }
}

impl BudgetTable {
    fn into_budget(self, catalog: &PriceCatalog) -> Result<Budget, String> {
        let mut params = Params::from_optional([("app", self.app), ("user", self.user), ("tz", self.tz)]);
        for (name, value) in self.tag {
            params = params.with(&format!("tag.{name}"), value);
        }
        let filter = Filter::parse(&params, catalog, 0).map_err(|error| format!("in this budget, {error}"))?;
        let monthly = Usd::from_decimal(self.monthly_usd.0)
            .filter(|monthly| *monthly > Usd::ZERO)
            .ok_or("this budget's `monthly_usd` must be above 0")?;
        let mut thresholds = self.thresholds.unwrap_or(DEFAULT_THRESHOLDS.into());
        thresholds.sort_unstable();
        if thresholds.iter().any(|percent| !VALID_THRESHOLDS.contains(percent)) {
            return Err("this budget's `thresholds` must be percentages from 1 to 1000".into());
        }
        Ok(Budget { name: self.name.into_inner(), monthly, thresholds, params, filter })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_its_line() {
        for (text, expected) in [
            ("\n[[discount]]\npercent = 120", "line 3: 120 must be from 0 to 100"),
            ("[[alias]]\nname = 'prod'\nmodel = 'claude-opus-9'", "line 3: unknown model `claude-opus-9`"),
            ("[discount]\npercent = 5", "line 1: invalid type: map, expected a sequence; this table takes double"),
            ("[[discount]]\npercent = 5\nfrom = 2026-12-05\nuntil = 2026-12-01", "line 2: this discount's `until`"),
            ("[[model]]\nid = 'claude-opus-9'", "line 2: a new model needs"),
            ("[[budget]]\nname = 'all'\nmonthly = 5", "line 3: unknown field `monthly`"),
            ("[[discount]]\npercent = 5\nfrom = '1.12.2026'", "line 3: `1.12.2026` is not a date"),
        ] {
            let error = Config::parse(text).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn accepts_a_byte_order_mark_and_crlf() {
        let text = "\u{feff}organization = 'Acme'\r\n[[discount]]\r\npercent = 12.5\r\nfrom = 2026-12-01\r\n";
        assert_eq!(Config::parse(text).unwrap().organization.unwrap(), "Acme");
    }
}
