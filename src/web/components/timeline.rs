//! The x-axis of a chart over time.

use super::chart::Category;
use crate::{
    query::{TimeUnit, Timeline},
    system::get_current_time,
    web::context::RequestContext,
};

const WEEKS_PER_YEAR: usize = 52;

/// Each category links to its time range: on the calls page for an hour, and otherwise on the current page.
pub fn build_time_categories(request: &RequestContext, timeline: &Timeline) -> Vec<Category> {
    let (label_format, title_format) = match timeline.unit {
        TimeUnit::Hour => ("%H:%M", "%a %b %-d, %H:%M"),
        TimeUnit::Day => ("%b %-d", "%a %b %-d, %Y"),
        TimeUnit::Week if timeline.buckets.len() > WEEKS_PER_YEAR => ("%b %Y", "Week of %b %-d, %Y"),
        TimeUnit::Week => ("%b %-d", "Week of %b %-d, %Y"),
        TimeUnit::Month => ("%b %Y", "%B %Y"),
    };
    let path = if timeline.unit == TimeUnit::Hour { "/calls" } else { &request.path };
    let period = request.filter.get_time_range();
    let now = get_current_time();
    let mut categories = Vec::new();
    for bucket in &timeline.buckets {
        let range = bucket.start.0..bucket.end.0;
        let local_start = request.filter.to_local_time(range.start);
        let params = request.build_period_params(&(range.start.max(period.start)..range.end.min(period.end)));
        categories.push(Category {
            axis_label: local_start.strftime(label_format).to_string(),
            tooltip_title: local_start.strftime(title_format).to_string(),
            href: Some(request.build_url(path, &params.to_period_and_filters())),
            markers: Vec::new(),
            is_incomplete: range.contains(&now),
        });
    }
    categories
}
