use std::{fs, io};

use tapegrad_examples::{Plot, save_plots};

#[test]
fn text_stays_text_and_any_numbers_can_be_drawn() -> io::Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let plots = [
        Plot::new("<b>R&D</b>\u{1b}", "<x>").line("<y>", [(0.0, 1.0), (1.0, f64::NAN), (2.0, 1.0)]),
        Plot::new("extremes", "x").dots("far", [(0.0, 1e299), (0.0, f64::MIN)]).band("none", []),
        Plot::new("empty", "x"),
    ];
    save_plots(&file, &plots)?;
    let svg = fs::read_to_string(&file)?;
    assert!(svg.contains("&lt;b&gt;R&amp;D") && svg.trim_end().ends_with("</svg>"), "{svg}");
    assert!(["<b>", "<x>", "<y>", "\u{1b}", "NaN"].iter().all(|text| !svg.contains(text)), "{svg}");
    Ok(())
}
