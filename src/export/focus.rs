//! The FinOps Open Cost and Usage Specification, version 1.4: one row for each price.

use std::{collections::BTreeMap, ops::Range};

use super::{
    options::ExportOptions,
    sheet::{Cell, Error, Sheet},
};
use crate::{
    domain::{BillableItem, Micros, Platform, Usd, time},
    query::{self, Filter, Group, GroupKey, LedgerReader, Measures, RateLine, ReportParts, TimeUnit},
};

/// A priced line with all that its columns need.
struct Charge<'a> {
    line: &'a RateLine,
    options: &'a ExportOptions,
    period: Range<Micros>,
    tags: BTreeMap<String, String>,
    unpriced_calls: i64,
}

struct PricingUnit {
    name: &'static str,
    /// The quantity that a price is quoted for.
    size: i128,
}

type Column = (&'static str, fn(&Charge) -> Cell);

const COLUMNS: [Column; 35] = [
    ("BilledCost", get_cost),
    ("BillingAccountId", |charge| charge.options.organization.as_deref().unwrap_or("tollbook").into()),
    ("BillingAccountName", |charge| charge.options.organization.clone().into()),
    ("BillingCurrency", |_| "USD".into()),
    ("BillingPeriodEnd", |charge| format_instant(charge.get_billing_month().end)),
    ("BillingPeriodStart", |charge| format_instant(charge.get_billing_month().start)),
    ("ChargeCategory", |_| "Usage".into()),
    ("ChargeClass", |_| Cell::Null),
    ("ChargeDescription", |Charge { line, .. }| {
        Cell::Text(format!("{}: {}, {}", line.item.get_title(), line.rate.model, line.rate.describe_terms()))
    }),
    ("ChargeFrequency", |_| "Usage-Based".into()),
    ("ChargePeriodEnd", |charge| format_instant(charge.period.end)),
    ("ChargePeriodStart", |charge| format_instant(charge.period.start)),
    ("ConsumedQuantity", |charge| Cell::Count(charge.line.quantity)),
    ("ConsumedUnit", |charge| charge.get_unit().name.into()),
    ("ContractedCost", get_cost),
    ("ContractedUnitPrice", |charge| charge.to_pricing_unit(charge.line.get_unit_price())),
    ("EffectiveCost", get_cost),
    ("HostProviderName", get_host),
    ("InvoiceIssuerName", get_host),
    ("ListCost", |charge| charge.line.compute_list_cost().into()),
    ("ListUnitPrice", |charge| charge.to_pricing_unit(charge.line.get_list_unit_price())),
    ("PricingQuantity", |charge| {
        Cell::Amount(Usd(Usd::DOLLAR.0 / charge.get_unit().size).multiply_by(charge.line.quantity))
    }),
    ("PricingUnit", |charge| Cell::Text(format!("{} {}", charge.get_unit().size, charge.get_unit().name))),
    ("ServiceCategory", |_| "AI and Machine Learning".into()),
    ("ServiceName", |_| "Claude API".into()),
    ("ServiceProviderName", |_| "Anthropic".into()),
    ("ServiceSubcategory", |_| "Generative AI".into()),
    ("SkuId", |Charge { line, .. }| Cell::Text(format!("{}/{}", line.rate.model, line.item.as_str()))),
    ("SkuPriceId", |Charge { line, .. }| Cell::Text(format!("rate-{:016x}/{}", line.rate.id.0, line.item.as_str()))),
    ("Tags", |charge| (!charge.tags.is_empty()).then(|| serde_json::json!(charge.tags).to_string()).into()),
    ("x_CostBasis", |_| "Estimated from logs".into()),
    ("x_Model", |charge| charge.line.rate.model.as_str().into()),
    ("x_TokenClass", |charge| charge.line.item.as_str().into()),
    ("x_IncompleteCalls", |charge| Cell::Count(charge.line.incomplete_calls)),
    // A cost may be neither null nor a false zero, so unpriced calls have no rows. Each row says how many are left out.
    ("x_UnpricedCallsInExport", |charge| Cell::Count(charge.unpriced_calls)),
];

/// Rows are by day, or by hour if the report is. The app and all other groups become tags.
pub async fn write_focus_rows(
    reader: &mut LedgerReader,
    options: &ExportOptions,
    sheet: &mut dyn Sheet,
) -> Result<Measures, Error> {
    let filter = &options.filter;
    let report_period = filter.get_time_range();
    let unit = if options.groups.contains(&Group::Time(TimeUnit::Hour)) { TimeUnit::Hour } else { TimeUnit::Day };
    let other_groups =
        options.groups.iter().filter(|group| !matches!(group, Group::Time(_) | Group::Model) && **group != Group::APP);
    let groups: Vec<_> = [Group::Time(unit), Group::APP].into_iter().chain(other_groups.cloned()).collect();
    let total = query::get_total(reader, filter).await?;
    let mut parts = ReportParts::new(reader, filter, &groups).await?;
    sheet.write_header(COLUMNS.map(|(name, _)| name.to_owned()).into())?;
    while let Some(sums) = parts.fetch_part(reader).await? {
        for line in query::list_rate_lines(&sums).iter().filter(|line| line.rate.is_priced()) {
            let bucket = unit.get_bucket(line.keys[0].as_time(), &filter.zone);
            let period =
                bucket.start.max(report_period.start)..time::round_up(bucket.end.min(report_period.end), time::SECOND);
            let tags = build_tags(&groups[1..], &line.keys[1..], filter);
            let charge = Charge { line, options, period, tags, unpriced_calls: total.unpriced_calls };
            sheet.write_row(COLUMNS.iter().map(|(_, get_cell)| get_cell(&charge)).collect())?;
        }
    }
    Ok(total)
}

/// A tag loses its `tag.` prefix unless it would then collide with another group's name.
fn build_tags(groups: &[Group], keys: &[GroupKey], filter: &Filter) -> BTreeMap<String, String> {
    let mut tags = BTreeMap::new();
    for (group, key) in groups.iter().zip(keys) {
        let Some(value) = group.format_key(key, &filter.zone) else { continue };
        let name = group.get_name();
        let short_name = name.trim_prefix("tag.");
        let is_reserved = ["app", "user", "conversation"].contains(&short_name);
        tags.insert(if is_reserved { name.clone() } else { short_name.into() }, value);
    }
    tags
}

impl Charge<'_> {
    fn get_billing_month(&self) -> Range<Micros> {
        TimeUnit::Month.get_bucket(self.period.start, &self.options.filter.zone)
    }

    fn get_unit(&self) -> PricingUnit {
        match self.line.item {
            BillableItem::WebSearch => PricingUnit { name: "Requests", size: 1000 },
            BillableItem::Tokens(_) => PricingUnit { name: "Tokens", size: 1_000_000 },
        }
    }

    fn to_pricing_unit(&self, unit_price: Option<Usd>) -> Cell {
        unit_price.map(|price| price.multiply_by(self.get_unit().size)).into()
    }
}

fn get_cost(charge: &Charge) -> Cell {
    charge.line.compute_cost().into()
}

fn format_instant(at: Micros) -> Cell {
    Cell::Text(time::to_timestamp(time::round_down(at, time::SECOND)).to_string())
}

fn get_host(charge: &Charge) -> Cell {
    Cell::from(match charge.line.rate.terms.platform {
        Platform::Anthropic => "Anthropic",
        Platform::Bedrock => "Amazon Web Services",
        Platform::Vertex => "Google Cloud",
        Platform::Foundry => "Microsoft",
    })
}
