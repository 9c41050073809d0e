//! A job's report as one self-contained page.

use refmap_schemas::report::JobReport;

pub fn report_page(report: &JobReport) -> String {
    let json = serde_json::to_string(report).expect("a report has only text keys");
    // Without `<`, no name or key can end the element that holds it.
    include_str!("page.html").replacen("{/* report */}", &json.replace('<', "\\u003c"), 1)
}
