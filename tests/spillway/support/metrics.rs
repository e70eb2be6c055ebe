//! Reading the proxy's Prometheus metrics.

use super::{Proxy, eventually};

impl Proxy {
    /// The sum of the series that `selector` matches, or `None` if there are none.
    /// A selector is a name and any labels: `spillway_requests_total upstream=api result=success`.
    pub async fn metric(&self, selector: &str) -> Option<f64> {
        let mut words = selector.split(' ');
        let name = words.next();
        let labels: Vec<_> = words.collect();
        let page = self.admin("/metrics").await;
        page.text()
            .lines()
            .filter_map(|line| {
                let (series, value) = line.rsplit_once(' ')?;
                let series = series.replace('"', "");
                let parts: Vec<_> = series.split(['{', ',', '}']).collect();
                (Some(parts[0]) == name && labels.iter().all(|label| parts.contains(label)))
                    .then(|| value.parse::<f64>().unwrap())
            })
            .reduce(|sum, value| sum + value)
    }

    /// Waits for a metric to equal `expected`: gauges may lag behind what they measure.
    pub async fn metric_reaches(&self, selector: &str, expected: u32) {
        let what = format!("{selector} to be {expected}");
        let expected = Some(expected.into());
        eventually(&what, async || self.metric(selector).await == expected).await;
    }
}
