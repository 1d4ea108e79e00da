//! Charts as SVG. Positions are percentages, so a chart takes any width and its text keeps its
//! size.

use maud::{Markup, html};

use crate::report::text::scaled;

pub(super) struct Axis {
    low: f64,
    high: f64,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

/// The least and the greatest of the finite values, or 0 and 1 if there is none.
fn extent(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let finite = values.into_iter().filter(|value| value.is_finite()).map(|value| (value, value));
    finite.reduce(|(low, high), (x, _)| (low.min(x), high.max(x))).unwrap_or((0.0, 1.0))
}

/// The least of 1, 2 and 5 times a power of ten that cuts `span` into five parts or fewer.
fn round_step(span: f64) -> f64 {
    let power = 10f64.powf((span / 5.0).log10().floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|times| 5.0 * times * power >= span).unwrap_or(10.0)
}

fn multiples(step: f64, (low, high): (f64, f64)) -> impl Iterator<Item = f64> {
    let first = (low / step - 1e-9).ceil();
    let all = (0..12).map(move |count| (first + f64::from(count)) * step);
    all.take_while(move |&tick| tick <= high + 1e-9 * step)
}

fn label(value: f64, step: f64) -> String {
    let decimals = (-step.log10().floor()).clamp(0.0, 9.0) as usize;
    if value >= 1e5 { scaled(value) } else { format!("{value:.decimals$}") }
}

impl Axis {
    /// From a round figure below the values to one above them.
    pub fn linear(values: impl IntoIterator<Item = f64>, unit: &str) -> Self {
        let (mut low, mut high) = extent(values);
        if high - low < 1e-6 {
            (low, high) = if high > 0.0 { (0.0, high) } else { (0.0, 1.0) };
        }
        let step = round_step(high - low);
        let (low, high) = ((low / step).floor() * step, (high / step).ceil() * step);
        let ticks = multiples(step, (low, high)).map(|tick| (tick, label(tick, step) + unit));
        Self { low, high, is_logarithmic: false, ticks: ticks.collect() }
    }

    /// Whole numbers from `first` to `last`, with half a unit to spare at each end.
    pub fn counting(first: usize, last: usize) -> Self {
        let (first, last) = (first as f64, last as f64);
        let step = round_step((last - first).max(5.0));
        let ticks = multiples(step, (first, last)).map(|tick| (tick, label(tick, step)));
        Self { low: first - 0.5, high: last + 0.5, is_logarithmic: false, ticks: ticks.collect() }
    }

    /// Somewhat past the values at both ends.
    pub fn logarithmic(values: impl IntoIterator<Item = f64>) -> Self {
        let (low, high) = extent(values.into_iter().map(f64::log10));
        let (low, high) = (low.max(-9.0) - 0.25, high.min(12.0) + 0.25);
        let times: &[f64] = if high - low < 4.0 { &[1.0, 3.0] } else { &[1.0] };
        let powers = (low.floor() as i32..=high as i32).map(|power| 10f64.powi(power));
        let ticks = powers.flat_map(|power| times.iter().map(move |times| times * power));
        let ticks = ticks.filter(|tick| (low..=high).contains(&tick.log10()));
        let ticks = ticks.map(|tick| (tick, label(tick, tick))).collect();
        Self { low: 10f64.powf(low), high: 10f64.powf(high), is_logarithmic: true, ticks }
    }

    pub fn ends(&self) -> [f64; 2] {
        [self.low, self.high]
    }

    /// How far along it `value` is, from 0 to 100.
    fn place(&self, value: f64) -> f64 {
        let [low, high, value] =
            [self.low, self.high, value].map(|x| if self.is_logarithmic { x.ln() } else { x });
        (100.0 * (value - low) / (high - low)).clamp(0.0, 100.0)
    }
}

pub(super) struct Chart {
    pub x: Axis,
    pub y: Axis,
}

/// A hundredth of a percent is finer than any screen.
fn hundredths(place: f64) -> u32 {
    (100.0 * place).round() as u32
}

fn percentage(place: f64) -> String {
    format!("{}.{:02}%", hundredths(place) / 100, hundredths(place) % 100)
}

impl Chart {
    fn across(&self, x: f64) -> String {
        percentage(self.x.place(x))
    }

    fn down(&self, y: f64) -> String {
        percentage(100.0 - self.y.place(y))
    }

    /// The grid and its figures, under `marks`.
    pub fn draw(&self, id: &str, [x_name, y_name]: [&str; 2], marks: Markup) -> Markup {
        html! {
            div.chart id=(id) {
                svg role="img" aria-label={ (y_name) " against " (x_name) } {
                    @for (tick, label) in &self.y.ticks {
                        line x2="100%" y1=(self.down(*tick)) y2=(self.down(*tick)) {}
                        text x="-8" y=(self.down(*tick)) dy="4" text-anchor="end" { (label) }
                    }
                    @for (tick, label) in &self.x.ticks {
                        @let x = self.across(*tick);
                        text x=(x) y="100%" dy="18" text-anchor="middle" { (label) }
                    }
                    text x="50%" y="100%" dy="35" text-anchor="middle" { (x_name) }
                    (marks)
                }
            }
        }
    }

    pub fn line(&self, points: impl IntoIterator<Item = (f64, f64)>, class: &str) -> Markup {
        html! {
            svg viewBox="0 0 10000 10000" preserveAspectRatio="none" {
                polyline class=(class) points={
                    @for (x, y) in points {
                        (hundredths(self.x.place(x))) "," (hundredths(100.0 - self.y.place(y))) " "
                    }
                } {}
            }
        }
    }

    /// A dot that shows `tip` under the pointer.
    pub fn dot(&self, (x, y): (f64, f64), radius: u8, colour: usize, tip: &str) -> Markup {
        html! {
            circle class={ "c" (colour) } cx=(self.across(x)) cy=(self.down(y)) r=(radius) {
                title { (tip) }
            }
        }
    }

    /// Words that end just above a point.
    pub fn caption(&self, (x, y): (f64, f64), words: &str) -> Markup {
        html! { text x=(self.across(x)) y=(self.down(y)) dy="-8" text-anchor="end" { (words) } }
    }
}

/// Each name after a dot of its colour.
pub(super) fn legend(names: impl IntoIterator<Item = (usize, impl maud::Render)>) -> Markup {
    html! { ul.legend { @for (colour, name) in names { li class={ "c" (colour) } { (name) } } } }
}
