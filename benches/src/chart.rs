//! Draws the ratios that have targets, as bars from 1× on a logarithmic scale.

use crate::stats::Spread;

const ROW: f64 = 20.0;
/// Where 1× is, and how far each doubling goes.
const ONE: f64 = 480.0;
const DOUBLING: f64 = 70.0;
const SCALE: [f64; 5] = [0.5, 1.0, 2.0, 4.0, 8.0];
const STYLE: &str =
    "text { font: 12px sans-serif; fill: #222 } .end { text-anchor: end } .middle { text-anchor: middle }";

pub struct Bar {
    pub label: String,
    pub ratio: Spread,
    pub target: f64,
}

fn place(ratio: f64) -> f64 {
    (ONE + ratio.clamp(0.35, 9.0).log2() * DOUBLING).round()
}

pub fn draw(bars: &[Bar]) -> String {
    let bottom = (bars.len() as f64 + 2.5) * ROW;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 820 {}'>\n<style>{STYLE}</style>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='10' y='20'>Hostler's requests per CPU second, for each of the peer's. A black mark is the target, and a thin line the range.</text>\n",
        bottom + ROW
    );
    for (step, x) in SCALE.map(|step| (step, place(step))) {
        let label = bottom + 12.0;
        svg += &format!(
            "<path d='M{x} 32V{bottom}' stroke='#ccc'/><text x='{x}' y='{label}' class='middle'>{step}×</text>\n"
        );
    }
    for (Bar { label, ratio, target }, row) in bars.iter().zip(2..) {
        let (y, [median, min, max, mark]) =
            (f64::from(row) * ROW + 5.0, [ratio.median, ratio.min, ratio.max, *target].map(place));
        let (colour, verdict) =
            if ratio.median >= *target { ("#4c8fc7", "") } else { ("#e8923c", " missed") };
        let (line, figure) = (y + 4.0, ratio.median);
        svg += &format!(
            "<text x='360' y='{line}' class='end'>{label}</text><path d='M{ONE} {y}H{median}' stroke='{colour}' stroke-width='12'/>\
             <path d='M{min} {y}H{max}' stroke='#555'/><path d='M{mark} {y}m0-8v16' stroke='#000' stroke-width='2'/>\
             <text x='720' y='{line}'>{figure:.2}×{verdict}</text>\n"
        );
    }
    svg + "</svg>\n"
}
