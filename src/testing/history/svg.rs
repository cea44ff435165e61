//! Drawing a history as a timeline.

use std::collections::BTreeSet;

use super::log::{FaultRecord, GrantMode, GrantRecord, Log, Nanos};

const SECOND: f64 = 1e9;
const PIXELS_A_SECOND: f64 = 100.0;
const MIN_PLOT_WIDTH: f64 = 800.0;
const MARGIN: f64 = 16.0;
/// Room for the legend and the axis.
const TOP: f64 = 60.0;
/// Room for the label of a fault at the very end.
const RIGHT: f64 = 60.0;
const BAR: f64 = 14.0;
const LANE: f64 = 19.0;
/// Generous for the font below, since SVG cannot measure text.
const CHARACTER: f64 = 6.6;

const STYLE: &str = "text{font:12px sans-serif;fill:#24292f}.grid{fill:#e6e9ed}\
    .wait{fill:#b6bec8}.held{fill:#2f6fd0;stroke:#fff;stroke-width:.4}.fault{fill:#fbd98e}\
    .shared{fill:#4fb79a;stroke:#fff;stroke-width:.4}\
    .lost{fill:#d1242f}.accepted{fill:#0b2a5b}.refused{fill:none;stroke:#d1242f;stroke-width:2}";

pub(super) fn draw(log: &Log) -> String {
    let holders = log.grants.iter().map(|grant| grant.who.as_str());
    let struck = log.faults.iter().map(|fault| fault.who.as_str());
    let rows: BTreeSet<_> = holders.chain(struck).collect();
    let widest = rows.iter().map(|who| width_of(who)).fold(0.0, f64::max);
    let mut canvas = Canvas::new(log, widest);

    let mut y = TOP;
    for who in rows {
        canvas.rect("grid", MARGIN, y, canvas.x(canvas.end) - MARGIN, 1.0, "");
        y += 8.0;
        canvas.text(MARGIN, y + 11.0, who);
        let grants: Vec<_> = log.grants.iter().filter(|grant| grant.who == who).collect();
        for grant in &grants {
            canvas.grant(y, grant);
        }
        for write in log.writes.iter().filter(|write| write.who == who) {
            canvas.write(canvas.x(write.ended), y, write.accepted);
        }
        if !grants.is_empty() {
            y += LANE;
        }
        y += canvas.faults(y, log.faults.iter().filter(|fault| fault.who == who)) + 4.0;
    }
    let any_shared = log.grants.iter().any(|it| it.mode != GrantMode::Exclusive);
    canvas.finish(y, any_shared)
}

struct Canvas {
    body: String,
    start: Nanos,
    end: Nanos,
    left: f64,
    pixels_a_second: f64,
}

impl Canvas {
    fn new(log: &Log, label_width: f64) -> Self {
        let grants = log.grants.iter().flat_map(|grant| {
            [
                Some(grant.asked),
                Some(grant.granted),
                grant.held,
                grant.lost.as_ref().map(|l| l.0),
            ]
        });
        let faults = log.faults.iter().flat_map(|it| [Some(it.began), it.ended]);
        let writes = log.writes.iter().map(|write| write.ended);
        let times = grants.chain(faults).flatten().chain(writes);
        let start = times.clone().min().unwrap_or(0);
        let end = times.max().unwrap_or(0).max(start + 1_000_000);
        let pixels_a_second = PIXELS_A_SECOND.max(MIN_PLOT_WIDTH * SECOND / (end - start) as f64);
        Self {
            body: String::new(),
            start,
            end,
            left: label_width + 2.0 * MARGIN,
            pixels_a_second,
        }
    }

    fn x(&self, time: Nanos) -> f64 {
        self.left + (time - self.start) as f64 / SECOND * self.pixels_a_second
    }

    fn grant(&mut self, y: f64, grant: &GrantRecord) {
        let (asked, granted) = (self.x(grant.asked), self.x(grant.granted));
        self.rect("wait", asked, y + BAR / 2.0 - 1.0, granted - asked, 2.0, "");
        if let Some(held) = grant.held {
            let suffix = grant.mode.suffix();
            let title = format!("{}: token {}{suffix}", grant.name, grant.token);
            // A bar of permits is as high as its part of the semaphore.
            let (class, height) = match grant.mode {
                GrantMode::Exclusive => ("held", BAR),
                GrantMode::Read { .. } => ("shared", BAR),
                GrantMode::Permits { count, limit } => {
                    let part = f64::from(count) / f64::from(limit.max(1));
                    ("shared", (BAR * part).round().clamp(3.0, BAR))
                }
            };
            let (top, width) = (y + (BAR - height) / 2.0, self.x(held) - granted);
            self.rect(class, granted, top, width, height, &title);
        }
        if let Some((at, reason)) = &grant.lost {
            self.loss(self.x(*at), y, reason);
        }
    }

    fn loss(&mut self, x: f64, y: f64, reason: &str) {
        self.rect("lost", x - 1.5, y - 4.0, 3.0, BAR + 8.0, reason);
    }

    fn write(&mut self, x: f64, y: f64, accepted: bool) {
        let y = y + BAR / 2.0;
        self.body += &if accepted {
            format!("<circle class=\"accepted\" cx=\"{x:.1}\" cy=\"{y}\" r=\"2\"/>\n")
        } else {
            format!("<path class=\"refused\" d=\"M{x:.1} {y}m-5-5l10 10m0-10l-10 10\"/>\n")
        };
    }

    /// Puts each fault in the first lane where its label fits. Returns the height of the lanes.
    fn faults<'a>(&mut self, top: f64, faults: impl Iterator<Item = &'a FaultRecord>) -> f64 {
        let mut lanes_end: Vec<f64> = Vec::new();
        for fault in faults {
            let (from, to) = (self.x(fault.began), self.x(fault.ended.unwrap_or(self.end)));
            let free = lanes_end.iter().position(|&end| end < from);
            let lane = free.unwrap_or(lanes_end.len());
            lanes_end.extend(free.is_none().then_some(0.0));
            lanes_end[lane] = to.max(from + 5.0 + width_of(&fault.what));
            let y = top + lane as f64 * LANE;
            self.rect("fault", from, y, (to - from).max(4.0), BAR + 1.0, "");
            self.text(from + 5.0, y + 11.5, &fault.what);
        }
        lanes_end.len() as f64 * LANE
    }

    fn legend(&mut self, any_shared: bool) {
        let y = 12.0;
        let x = |place: u8| self.left + f64::from(place) * 125.0;
        let places = [0, 1, 2, 3, 4, 5].map(x);
        self.rect("wait", places[0], y + BAR / 2.0 - 1.0, 20.0, 2.0, "");
        self.rect("held", places[1], y, 20.0, BAR, "");
        self.write(places[2] + 16.0, y, true);
        self.write(places[3] + 14.0, y, false);
        self.loss(places[4] + 16.0, y, "");
        self.rect("fault", places[5], y, 20.0, BAR, "");
        let labels = [
            "waiting",
            "holding",
            "write accepted",
            "write refused",
            "lease lost",
            "fault",
        ];
        for (x, label) in places.into_iter().zip(labels) {
            self.text(x + 26.0, y + 11.0, label);
        }
        if any_shared {
            let x = places[5] + 80.0;
            self.rect("shared", x, y, 20.0, BAR, "");
            self.text(x + 26.0, y + 11.0, "sharing");
        }
    }

    fn axis(&mut self, bottom: f64) {
        let step = 10_f64.powf((60.0 / self.pixels_a_second).log10().ceil());
        let decimals = (-step.log10()).round().max(0.0) as usize;
        for tick in 0..=((self.end - self.start) as f64 / SECOND / step) as u64 {
            let seconds = tick as f64 * step;
            let x = self.left + seconds * self.pixels_a_second;
            self.rect("grid", x, TOP - 4.0, 1.0, bottom - TOP + 4.0, "");
            self.text(x - 3.0, TOP - 9.0, &format!("{seconds:.decimals$} s"));
        }
    }

    fn finish(mut self, bottom: f64, any_shared: bool) -> String {
        // The grid goes underneath, but its height is known only now.
        let rows = std::mem::take(&mut self.body);
        self.legend(any_shared);
        self.axis(bottom);
        let (width, height) = ((self.x(self.end) + RIGHT).ceil(), bottom + MARGIN);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\">\n<style>{STYLE}</style>\n\
             <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n{}{rows}</svg>\n",
            self.body
        )
    }

    fn rect(&mut self, class: &str, x: f64, y: f64, width: f64, height: f64, title: &str) {
        let width = width.max(1.0);
        self.body += &format!(
            "<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"{height}\""
        );
        self.body += &match title {
            "" => "/>\n".to_owned(),
            title => format!("><title>{}</title></rect>\n", escape(title)),
        };
    }

    fn text(&mut self, x: f64, y: f64, text: &str) {
        self.body += &format!("<text x=\"{x:.1}\" y=\"{y}\">{}</text>\n", escape(text));
    }
}

fn width_of(text: &str) -> f64 {
    text.chars().count() as f64 * CHARACTER
}

/// XML has no way to write most control characters.
fn escape(text: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    text.replace(char::is_control, "\u{fffd}")
}
