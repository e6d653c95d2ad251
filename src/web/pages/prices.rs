use askama::Template;

use crate::{
    domain::TokenClass,
    export::human,
    query::{self, ModelRate, Params, PriceList, UnpricedModel},
    system::get_current_time,
    web::{
        components::{Cell, Column, Page, PageResult, Table, cells::format_optional},
        context::RequestContext,
    },
};

#[derive(Template)]
#[template(path = "components/add_price.html")]
struct AddPricePanel {
    /// Quoted as a TOML string.
    model: String,
}

pub async fn show_prices(request: RequestContext) -> PageResult {
    let catalog = &request.state.config.catalog;
    let prices = query::get_price_list(&mut request.open_reader().await?, catalog, get_current_time()).await?;
    let mut page = Page::new(&request, "Prices");
    if !prices.unpriced_models.is_empty() {
        page.add_component(build_unpriced_table(&request, &prices.unpriced_models));
    }
    if let Some(unknown) = prices.unpriced_models.iter().find(|model| !model.is_known) {
        page.add_component(AddPricePanel { model: toml::Value::from(unknown.model.as_str()).to_string() });
    }
    page.add_component(build_rate_table(&prices));
    page.into_html()
}

fn build_unpriced_table(request: &RequestContext, models: &[UnpricedModel]) -> Table {
    let rows = models.iter().map(|unpriced| {
        let params = Params::default().with("model", &unpriced.model).with("only", "unpriced");
        vec![
            unpriced.model.as_str().into(),
            Cell::from(unpriced.reasons.join("; ")).with_class("wrap"),
            Cell::new_link(human::format_count(unpriced.calls), request.build_url("/calls", &params)),
            human::format_count(unpriced.tokens).into(),
        ]
    });
    let columns = [
        Column::new_label("Model"),
        Column::new_text("What is missing"),
        Column::new_number("Calls"),
        Column::new_number("Tokens"),
    ];
    Table::new("Models seen without a price", columns)
        .with_note("Their tokens are counted, and their cost is left out of every total.")
        .with_rows(rows)
}

fn build_rate_table(prices: &PriceList) -> Table {
    let columns = [
        Column::new_label("Model"),
        Column::new_text("Since").hide_on_mobile(),
        Column::new_number(TokenClass::Input.get_title()),
        Column::new_number(TokenClass::Write5m.get_title()).hide_on_mobile(),
        Column::new_number(TokenClass::Write1h.get_title()).hide_on_mobile(),
        Column::new_number(TokenClass::Read.get_title()).hide_on_mobile(),
        Column::new_number(TokenClass::Output.get_title()),
        Column::new_number("Discount").hide_on_mobile(),
        Column::new_number("Least cached").hide_on_mobile(),
    ];
    let note = format!(
        "US dollars per million tokens, less your discounts. The built-in list is as of {}. \
         Batches cost half, US-only and regional inference 10% more, fast mode two or six times as much, \
         and a web search $0.01. A stored call keeps its rate until you run `tollbook reprice`.",
        prices.as_of
    );
    Table::new("Rates in force today", columns).with_note(note).with_rows(prices.rates.iter().map(build_rate_row))
}

fn build_rate_row(rate: &ModelRate) -> Vec<Cell> {
    let name = match rate.above_tokens {
        0 => rate.model.clone(),
        tokens => format!("{}, above {} tokens", rate.model, human::format_abbreviated(tokens as f64)),
    };
    let mut row: Vec<Cell> = vec![name.into(), rate.effective_from.as_deref().unwrap_or("launch").into()];
    for price in
        [rate.input_usd, rate.cache_write_5m_usd, rate.cache_write_1h_usd, rate.cache_read_usd, rate.output_usd]
    {
        row.push(format_optional(price, human::format_exact_dollars).into());
    }
    row.push(human::format_percent(rate.discount).into());
    row.push(format_optional(rate.min_cacheable_tokens, human::format_count).into());
    row
}
