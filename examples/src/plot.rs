//! Charts as SVG files.

use std::ops::Range;
use std::path::Path;
use std::{fs, io};

use plotters::coord::Shift;
use plotters::prelude::*;

const PANEL: (u32, u32) = (560, 400);
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

/// One chart. Values that are not finite are left out.
#[must_use]
pub struct Plot {
    title: String,
    x_label: String,
    series: Vec<Series>,
}

struct Series {
    name: String,
    mark: Mark,
    points: Vec<(f64, f64)>,
}

enum Mark {
    Line,
    Dots,
    Area,
}

impl Plot {
    /// An empty chart.
    pub fn new(title: &str, x_label: &str) -> Self {
        Self { title: printable(title), x_label: printable(x_label), series: Vec::new() }
    }

    /// Adds a line through `(x, y)` points.
    pub fn line(self, name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        self.add(name, Mark::Line, points)
    }

    /// Adds a dot at each `(x, y)`.
    pub fn dots(self, name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        self.add(name, Mark::Dots, points)
    }

    /// Adds a shaded band through `(x, low, high)` points.
    pub fn band(self, name: &str, points: impl IntoIterator<Item = (f64, f64, f64)>) -> Self {
        let (lower, upper): (Vec<_>, Vec<_>) = points.into_iter().map(|(x, low, high)| ((x, low), (x, high))).unzip();
        self.add(name, Mark::Area, lower.into_iter().chain(upper.into_iter().rev()))
    }

    fn add(mut self, name: &str, mark: Mark, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        // The bound also keeps the width of an axis finite.
        let points: Vec<_> = points.into_iter().filter(|(x, y)| x.abs() < 1e300 && y.abs() < 1e300).collect();
        let mark = if points.len() == 1 { Mark::Dots } else { mark };
        self.series.push(Series { name: printable(name), mark, points });
        self
    }

    fn range(&self, coordinate: fn(&(f64, f64)) -> f64) -> Range<f64> {
        let values = self.series.iter().flat_map(|series| &series.points).map(coordinate);
        let low = values.clone().reduce(f64::min).unwrap_or(0.0);
        let high = values.reduce(f64::max).unwrap_or(1.0);
        let margin = if high - low > 1e-9 * high.abs().max(1e-20) { high - low } else { high.abs().max(1.0) } * 0.03;
        low - margin..high + margin
    }

    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<(), DrawingAreaErrorKind<io::Error>> {
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 20))
            .margin(15)
            .x_label_area_size(45)
            .y_label_area_size(55)
            .build_cartesian_2d(self.range(|point| point.0), self.range(|point| point.1))?;
        chart.configure_mesh().max_light_lines(0).label_style((FONT, 15)).x_desc(&self.x_label).draw()?;
        for (Series { name, mark, points }, colour) in self.series.iter().zip(COLOURS.into_iter().cycle()) {
            let drawn = match mark {
                Mark::Line => chart.draw_series(LineSeries::new(points.clone(), colour.stroke_width(2))),
                Mark::Dots => chart.draw_series(points.iter().map(|&point| Circle::new(point, 3, colour.filled()))),
                Mark::Area => chart.draw_series([Polygon::new(points.clone(), colour.mix(0.25))]),
            };
            drawn?.label(name).legend(move |(x, y)| Rectangle::new([(x, y - 2), (x + 18, y + 2)], colour.filled()));
        }
        chart.configure_series_labels().label_font((FONT, 15)).background_style(WHITE.mix(0.8)).draw()
    }
}

/// Writes charts side by side as one SVG file.
pub fn save_plots(path: impl AsRef<Path>, plots: &[Plot]) -> io::Result<()> {
    let path = path.as_ref();
    let count = plots.len().max(1);
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (PANEL.0 * count as u32, PANEL.1)).into_drawing_area();
    let drawn = plots.iter().zip(page.split_evenly((1, count))).try_for_each(|(plot, area)| plot.draw(&area));
    drawn.and_then(|()| page.present()).map_err(io::Error::other)?;
    drop(page);
    fs::write(path, svg).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Text without the characters that XML forbids and terminals obey. The back end escapes markup.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}
