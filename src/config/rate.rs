//! A rate such as `100/s`.

use std::time::Duration;

use super::setting::FromText;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub per_second: f64,
}

impl Rate {
    pub fn interval(self) -> Duration {
        Duration::from_secs_f64(1.0 / self.per_second)
    }
}

impl FromText for Rate {
    fn from_text(text: &str) -> Result<Self, String> {
        let parse = || {
            let (count, period) = text.split_once('/')?;
            let period = period.trim().to_lowercase();
            let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            let period = Duration::from_text(&format!("{one}{period}")).ok()?;
            let per_second = count.trim().parse::<f64>().ok()? / period.as_secs_f64();
            (1e-8..=1e9).contains(&per_second).then_some(Self { per_second })
        };
        parse()
            .ok_or("expected a rate above zero, such as 100/s, 1200/min, 5000/h or 100/10s".into())
    }
}
