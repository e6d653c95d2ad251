//! Stacked bar and line charts. Plotters draws the shapes as an SVG that stretches to any width. All text is HTML,
//! so that it is neither scaled nor clipped, and CSS shows a category's tooltip on hover and focus.

use std::error::Error;

use askama::Template;
use plotters::prelude::{ChartBuilder, Color as _, IntoDrawingArea, LineSeries, RGBColor, Rectangle, SVGBackend};

use super::color::Color;
use crate::{domain::Usd, export::human};

const SVG_SIZE: (u32, u32) = (2400, 600);
const MAX_GRID_INTERVALS: usize = 4;
const MAX_X_LABELS: usize = 8;
const MAX_HALF_WIDTH_X_LABELS: usize = 5;
const MAX_SHORT_X_LABELS: usize = 10;
const SHORT_LABEL_LENGTH: usize = 4;
/// A bar's maximum width, as a fraction of its category.
const MAX_BAR_CATEGORY_FRACTION: f64 = 0.8;
/// A bar's maximum width, as a fraction of the plot, so that a single bar does not fill it.
const MAX_BAR_PLOT_FRACTION: f64 = 0.06;
const INCOMPLETE_BAR_OPACITY: f64 = 0.55;

/// The unit of the y-axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Dollars,
    Count,
    Share,
}

pub struct Series {
    name: String,
    color: Color,
    /// One value per category. `None` leaves a gap in a line.
    values: Vec<Option<f64>>,
    is_line: bool,
}

/// One position on the x-axis.
#[derive(Clone, Default)]
pub struct Category {
    pub axis_label: String,
    pub tooltip_title: String,
    pub href: Option<String>,
    pub markers: Vec<Marker>,
    /// Whether its time range includes the present. Its bars are translucent.
    pub is_incomplete: bool,
}

/// A symbol above a category.
#[derive(Clone)]
pub struct Marker {
    pub class: &'static str,
    pub text: String,
}

#[derive(Template)]
#[template(path = "components/chart.html")]
pub struct Chart {
    title: String,
    total: String,
    note: String,
    axis: Axis,
    categories: Vec<Category>,
    series: Vec<Series>,
    is_half_width: bool,
}

/// The y-axis spans `interval_count` intervals of `step` from zero.
struct Grid {
    step: f64,
    interval_count: usize,
}

struct TooltipLine<'a> {
    color: Color,
    name: &'a str,
    value: String,
}

impl Axis {
    fn format_tick(self, value: f64, step: f64) -> String {
        match self {
            Axis::Dollars if step >= 1.0 => format!("${}", human::format_abbreviated(value)),
            Axis::Dollars => {
                let decimal_places = (-step.log10().floor() as usize).clamp(2, 12);
                format!("${value:.decimal_places$}")
            }
            Axis::Count => human::format_abbreviated(value),
            Axis::Share => format!("{:.0}%", value * 100.0),
        }
    }

    fn format_value(self, value: f64) -> String {
        match self {
            Axis::Dollars if value < 1.0 => human::format_fine_dollars(Usd::DOLLAR.scale_by(value)),
            Axis::Dollars => human::format_dollars(Usd::DOLLAR.scale_by(value)),
            Axis::Count => human::format_count(value as i128),
            Axis::Share => human::format_percent(Some(value)),
        }
    }
}

impl Series {
    pub fn new_bars(name: impl Into<String>, color: Color, values: impl IntoIterator<Item = f64>) -> Series {
        Series { is_line: false, ..Series::new_line(name, color, values.into_iter().map(Some)) }
    }

    pub fn new_line(name: impl Into<String>, color: Color, values: impl IntoIterator<Item = Option<f64>>) -> Series {
        let sanitize_value = |value: Option<f64>| value.filter(|value| value.is_finite()).map(|value| value.max(0.0));
        Series { name: name.into(), color, values: values.into_iter().map(sanitize_value).collect(), is_line: true }
    }

    /// Returns `None` for a gap in a line and for a bar of zero height.
    fn get_visible_value(&self, index: usize) -> Option<f64> {
        let value = (*self.values.get(index)?)?;
        (self.is_line || value > 0.0).then_some(value)
    }

    fn is_visible(&self) -> bool {
        (0..self.values.len()).any(|index| self.get_visible_value(index).is_some())
    }
}

impl Chart {
    pub fn new(
        title: impl Into<String>,
        axis: Axis,
        categories: Vec<Category>,
        series: impl IntoIterator<Item = Series>,
    ) -> Chart {
        Chart {
            title: title.into(),
            total: String::new(),
            note: String::new(),
            axis,
            categories,
            series: series.into_iter().filter(Series::is_visible).collect(),
            is_half_width: false,
        }
    }

    pub fn with_total(self, total: String) -> Chart {
        Chart { total, ..self }
    }

    pub fn with_note(self, note: impl Into<String>) -> Chart {
        Chart { note: note.into(), ..self }
    }

    pub fn with_half_width(self) -> Chart {
        Chart { is_half_width: true, ..self }
    }

    fn iter_bar_series(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| !series.is_line)
    }

    fn compute_stack_height(&self, index: usize) -> f64 {
        self.iter_bar_series().filter_map(|series| series.get_visible_value(index)).sum()
    }

    /// Chooses a step of 1, 2 or 5 times a power of ten.
    fn compute_grid(&self) -> Grid {
        if self.axis == Axis::Share {
            return Grid { step: 1.0 / MAX_GRID_INTERVALS as f64, interval_count: MAX_GRID_INTERVALS };
        }
        let values = self.series.iter().flat_map(|series| series.values.iter().flatten().copied());
        let stack_heights = (0..self.categories.len()).map(|index| self.compute_stack_height(index));
        let max_value = stack_heights.chain(values).fold(0.0, f64::max);
        let resolution = if self.axis == Axis::Count { 1.0 } else { Usd::NANODOLLAR.to_f64() };
        let min_step = if max_value > 0.0 { (max_value / MAX_GRID_INTERVALS as f64).max(resolution) } else { 1.0 };
        let magnitude = 10f64.powf(min_step.log10().floor());
        let factor = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * magnitude >= min_step).unwrap_or(10.0);
        let step = factor * magnitude;
        Grid { step, interval_count: ((max_value / step).ceil() as usize).max(1) }
    }

    /// Returns the labels from top to bottom.
    fn list_y_labels(&self) -> Vec<String> {
        let Grid { step, interval_count } = self.compute_grid();
        (0..=interval_count).rev().map(|index| self.axis.format_tick(step * index as f64, step)).collect()
    }

    /// Returns evenly spaced labels, each after its x position in percent.
    fn list_x_labels(&self) -> Vec<(f64, &str)> {
        let max_label_count = if self.categories.iter().all(|category| category.axis_label.len() <= SHORT_LABEL_LENGTH)
        {
            MAX_SHORT_X_LABELS
        } else if self.is_half_width {
            MAX_HALF_WIDTH_X_LABELS
        } else {
            MAX_X_LABELS
        };
        let category_count = self.categories.len();
        let stride = category_count.div_ceil(max_label_count).max(1);
        let labeled = self.categories.iter().enumerate().skip((stride - 1) / 2).step_by(stride);
        labeled
            .map(|(index, category)| {
                ((index as f64 + 0.5) * 100.0 / category_count as f64, category.axis_label.as_str())
            })
            .collect()
    }

    /// Returns a category's values from the top of the stack down, then the stack's height if it has several series.
    fn list_tooltip_lines(&self, index: usize) -> Vec<TooltipLine<'_>> {
        let mut lines = Vec::new();
        for series in self.series.iter().rev() {
            if let Some(value) = series.get_visible_value(index) {
                lines.push(TooltipLine {
                    color: series.color,
                    name: &series.name,
                    value: self.axis.format_value(value),
                });
            }
        }
        if self.iter_bar_series().count() > 1 {
            let value = self.axis.format_value(self.compute_stack_height(index));
            lines.push(TooltipLine { color: Color::TRANSPARENT, name: "Total", value });
        }
        lines
    }

    fn has_marker(&self, class: &str) -> bool {
        self.categories.iter().flat_map(|category| &category.markers).any(|marker| marker.class == class)
    }

    /// The SVG contains no text, so the template does not escape it.
    fn render_svg(&self) -> String {
        let mut svg = String::new();
        if let Err(error) = self.draw_shapes(&mut svg) {
            tracing::error!(%error, "cannot draw chart");
        }
        svg.replacen("<svg ", r#"<svg aria-hidden="true" preserveAspectRatio="none" "#, 1)
    }

    /// Category `index` spans `index..index + 1` on the x-axis.
    fn draw_shapes(&self, svg: &mut String) -> Result<(), Box<dyn Error>> {
        let area = SVGBackend::with_string(svg, SVG_SIZE).into_drawing_area();
        let grid = self.compute_grid();
        let category_count = self.categories.len();
        let x_range = 0.0..category_count.max(1) as f64;
        let y_range = 0.0..grid.step * grid.interval_count as f64;
        let mut plot = ChartBuilder::on(&area).build_cartesian_2d(x_range, y_range)?;
        let half_width = MAX_BAR_CATEGORY_FRACTION.min(category_count as f64 * MAX_BAR_PLOT_FRACTION) / 2.0;
        let mut stack_heights = vec![0.0; category_count];
        for series in &self.series {
            let color = RGBColor(0, 0, series.color.0);
            let points: Vec<_> =
                (0..category_count).map(|index| Some((index as f64 + 0.5, series.get_visible_value(index)?))).collect();
            if series.is_line {
                for segment in points.split(Option::is_none) {
                    let vertices = match *segment {
                        // A polyline with one vertex would be invisible.
                        [Some((x, y))] => vec![(x - half_width, y), (x + half_width, y)],
                        _ => segment.iter().flatten().copied().collect(),
                    };
                    plot.draw_series(LineSeries::new(vertices, color.stroke_width(2)))?;
                }
                continue;
            }
            let mut bars = Vec::new();
            for (index, point) in points.into_iter().enumerate() {
                let Some((x, value)) = point else { continue };
                let bottom = stack_heights[index];
                stack_heights[index] += value;
                let opacity = if self.categories[index].is_incomplete { INCOMPLETE_BAR_OPACITY } else { 1.0 };
                let corners = [(x - half_width, bottom), (x + half_width, bottom + value)];
                bars.push(Rectangle::new(corners, color.mix(opacity).filled()));
            }
            plot.draw_series(bars)?;
        }
        Ok(area.present()?)
    }
}
