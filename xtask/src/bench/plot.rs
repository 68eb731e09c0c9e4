//! Speed against precision, as SVG.

use std::fmt::{self, Write};

pub struct Point {
    pub series: &'static str,
    pub label: String,
    pub millions_per_second: f64,
    pub precision: f64,
}

/// The points of one series are neighbours, and heyday's come first.
pub struct Panel {
    pub title: &'static str,
    pub points: Vec<Point>,
}

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [&str; 6] = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#000000"];
const PANEL_WIDTH: f64 = 480.0;
const HEIGHT: f64 = 450.0;
const LEFT: f64 = 65.0;
const RIGHT: f64 = PANEL_WIDTH - 25.0;
const TOP: f64 = 55.0;
const BOTTOM: f64 = 330.0;

/// The good lists are all near 1, so the axis is logarithmic in the number of wrong entries.
fn y_of(precision: f64) -> f64 {
    TOP + (BOTTOM - TOP) * (1.0 + (1.0 - precision) * 1_000.0).log10() / 3.0
}

fn text(svg: &mut String, (x, y): (f64, f64), attributes: &str, words: impl fmt::Display) -> fmt::Result {
    writeln!(svg, r#"<text x="{x:.0}" y="{y:.0}" {attributes}>{words}</text>"#)
}

fn draw(svg: &mut String, panel: &Panel) -> fmt::Result {
    const CENTRED: &str = r#"text-anchor="middle""#;
    let fastest = panel.points.iter().map(|point| point.millions_per_second).fold(0.0, f64::max);
    let steps = (fastest * 1.05 / 20.0).ceil();
    let x_of = |speed: f64| LEFT + (RIGHT - LEFT) * speed / (steps * 20.0);
    let middle = LEFT.midpoint(RIGHT);
    text(svg, (middle, 24.0), r#"text-anchor="middle" font-weight="bold" font-size="13""#, panel.title)?;
    text(svg, (middle, BOTTOM + 36.0), CENTRED, "million keys a second")?;
    text(
        svg,
        (-TOP.midpoint(BOTTOM), 18.0),
        r#"text-anchor="middle" transform="rotate(-90)""#,
        "precision of the top 1,000",
    )?;
    for precision in [1.0, 0.999, 0.99, 0.9, 0.5, 0.0] {
        writeln!(svg, r##"<path d="M{LEFT} {:.0}H{RIGHT}" stroke="#ddd"/>"##, y_of(precision))?;
        text(svg, (LEFT - 6.0, y_of(precision) + 4.0), r#"text-anchor="end""#, precision)?;
    }
    for speed in (0..=steps as u32).map(|step| f64::from(step) * 20.0) {
        writeln!(svg, r##"<path d="M{:.0} {TOP}V{BOTTOM}" stroke="#ddd"/>"##, x_of(speed))?;
        text(svg, (x_of(speed), BOTTOM + 17.0), CENTRED, speed)?;
    }

    for (i, series) in panel.points.chunk_by(|a, b| a.series == b.series).enumerate() {
        let (colour, place) =
            (COLOURS[i % COLOURS.len()], |p: &Point| (x_of(p.millions_per_second), y_of(p.precision)));
        let line: Vec<String> = series.iter().map(place).map(|(x, y)| format!("{x:.0},{y:.0}")).collect();
        writeln!(
            svg,
            r#"<polyline points="{}" fill="none" stroke="{colour}" opacity="0.5"/>"#,
            line.join(" ")
        )?;
        let legend = (LEFT + 200.0 * (i % 2) as f64, BOTTOM + 60.0 + 18.0 * (i / 2) as f64);
        for (x, y) in series.iter().map(place).chain([legend]) {
            writeln!(svg, r#"<circle cx="{x:.0}" cy="{y:.0}" r="4" fill="{colour}"/>"#)?;
        }
        text(svg, (legend.0 + 10.0, legend.1 + 4.0), "", series[0].series)?;
        for (n, point) in series.iter().enumerate().filter(|_| i == 0) {
            let (x, y) = place(point);
            text(
                svg,
                (x, y + if n % 2 == 0 { -9.0 } else { 17.0 }),
                &format!(r#"{CENTRED} fill="{colour}""#),
                &point.label,
            )?;
        }
    }
    Ok(())
}

pub fn svg(panels: &[Panel]) -> Result<String, fmt::Error> {
    let (mut svg, width) = (String::new(), PANEL_WIDTH * panels.len() as f64);
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="{width}" height="{HEIGHT}" fill="white"/>"#)?;
    for (i, panel) in panels.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate({})">"#, PANEL_WIDTH * i as f64)?;
        draw(&mut svg, panel)?;
        writeln!(svg, "</g>")?;
    }
    Ok(svg + "</svg>\n")
}
