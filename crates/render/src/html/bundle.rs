//! The script and the styles that a page carries, and the policy that allows nothing else.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use super::REPORT_CSS;

macro_rules! library {
    ($folder:literal, $script:literal) => {
        concat!(
            "/*\n",
            include_str!(concat!("../../vendor/", $folder, "/LICENSE")),
            "*/\n",
            include_str!(concat!("../../vendor/", $folder, "/", $script)),
        )
    };
}

const CHARTS: &str = concat!(
    library!("uplot", "uPlot.iife.min.js"),
    include_str!("../../assets/basics.js"),
    include_str!("../../assets/stacked.js"),
    include_str!("../../assets/zoom.js"),
    include_str!("../../assets/timeline-plot.js"),
    include_str!("../../assets/timeline.js"),
    include_str!("../../assets/course.js"),
);
const D3: &str = library!("d3", "d3.min.js");
const FLAME_LIBRARY: &str = library!("d3-flame-graph", "d3-flamegraph.umd.min.js");
const FLAME: &str = include_str!("../../assets/flame.js");
const START: &str = include_str!("../../assets/start.js");

const PAGE_CSS: &str = concat!(include_str!("../../vendor/uplot/uPlot.min.css"), include_str!("../../assets/page.css"));
const FLAME_CSS: &str = include_str!("../../assets/flame.css");

pub(super) struct Bundle {
    pub(super) script: String,
    pub(super) styles: String,
    pub(super) policy: String,
}

impl Bundle {
    pub(super) fn new(has_flame_graph: bool) -> Self {
        let (script, styles) = if has_flame_graph {
            ([CHARTS, D3, FLAME_LIBRARY, FLAME, START].concat(), [REPORT_CSS, PAGE_CSS, FLAME_CSS].concat())
        } else {
            ([CHARTS, START].concat(), [REPORT_CSS, PAGE_CSS].concat())
        };
        let sheets = [Some(styles.as_str()), flame_librarys_styles().filter(|_| has_flame_graph)];
        let policy = format!(
            "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'",
            hash_source(&script),
            sheets.into_iter().flatten().map(hash_source).collect::<Vec<_>>().join(" ")
        );
        Self { script, styles, policy }
    }
}

/// The style sheet that the library adds to the page as it loads.
fn flame_librarys_styles() -> Option<&'static str> {
    Some(FLAME_LIBRARY.split_once(".textContent=`")?.1.split_once('`')?.0)
}

fn hash_source(inline: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(inline)))
}
