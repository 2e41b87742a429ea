//! How `classify` and `forecast` read their users' files, and which flags their complaints name.

use std::fs;
use std::path::Path;
use std::process::Command;

use tapegrad::data::save_image;
use tapegrad::prelude::*;

/// What a program prints: its results if it succeeds, and otherwise its complaint.
fn run(program: &str, folder: &Path, arguments: &str) -> Result<String, String> {
    let out = tempfile::tempdir().unwrap();
    let mut command = Command::new(program);
    let output = command.current_dir(folder).args(arguments.split(' ')).arg("--out").arg(out.path()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// The last line of `forecast`, with its error on the held-out values.
fn forecast(table: &str, flags: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("series.csv"), table).unwrap();
    let output = run(env!("CARGO_BIN_EXE_forecast"), folder.path(), &format!("--data series.csv --steps 2{flags}"))?;
    Ok(output.lines().last().unwrap().into())
}

/// The first line of `classify`, with its counts of samples and classes.
fn classify(folder: &Path, flags: &str) -> Result<String, String> {
    let output = run(env!("CARGO_BIN_EXE_classify"), folder, &format!("--epochs 1 {flags}"))?;
    Ok(output.lines().next().unwrap().into())
}

#[test]
fn forecast_names_a_gap_and_a_total() {
    let rows = String::from_iter((1..=160).map(|hour| format!("{hour},{}.5\n", hour % 10)));
    let clean = forecast(&format!("hour,load\n0,2\n{rows}"), "").unwrap();
    let german = format!("Last\r\n\r\nhour;load\r\n0;2\r\n{}", rows.replace(',', ";").replace('.', ","));
    assert_eq!(forecast(&german, "").unwrap(), clean);

    let with_gap = format!("hour,load\n0,2\n,\n{rows}");
    let complaint = forecast(&with_gap, "").unwrap_err();
    assert!(
        ["line 3", "`--missing`", "`--skip-empty-rows`"].iter().all(|part| complaint.contains(part)),
        "{complaint}"
    );
    assert_eq!(forecast(&with_gap, " --skip-empty-rows").unwrap(), clean);
    assert_eq!(forecast(&format!("hour,load\n,\n{rows}"), " --missing 2").unwrap(), clean);
    assert!(forecast(&format!("hour,load\n{rows}Total,800\n"), "").unwrap_err().contains("remove that total"));
}

#[test]
fn classify_has_the_flag_that_a_table_calls_for() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let rows = "1,5,a\n2,6,b\n".repeat(3);
    let cases = [
        (format!("0,1,2\n{rows}"), "--header", "true"),
        (format!("Report\n{rows}"), "--skip-rows", "1"),
        (format!("x,y,label\n{}", rows.replace('a', "\"a")), "--quoting", "false"),
        (format!("x,y,label\n{}", rows.replace('5', "")), "--missing", "-1"),
        (format!("x;y;label\n{}", rows.replace(',', ";").replace('5', "5.000")), "--decimal", ","),
        (rows.replace(',', "\t").replace('\n', "|c\n"), "--delimiter", "tab"),
    ];
    fs::write(folder.path().join("t.csv"), format!("x,y,label\n,,\n{rows}"))?;
    let clean = classify(folder.path(), "--data t.csv").unwrap();
    assert!(clean.starts_with("4 samples of [1, 1, 2] in 2 classes, and 2 to test"), "{clean}");
    for (table, flag, value) in cases {
        fs::write(folder.path().join("t.csv"), table)?;
        let complaint = classify(folder.path(), "--data t.csv").unwrap_err();
        assert!(complaint.contains(&format!("`{flag}`")), "{complaint}");
        assert_eq!(classify(folder.path(), &format!("--data t.csv {flag} {value}")).unwrap(), clean);
    }
    Ok(())
}

#[test]
fn classify_names_a_class_without_pictures() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for class in ["Train/ant", "Train/bee", "Valid/ant"] {
        fs::create_dir_all(folder.path().join(class))?;
        save_image(folder.path().join(class).join("a.png"), &Tensor::eye(4)?)?;
    }
    fs::create_dir(folder.path().join("Train/cat"))?;
    let complaint = classify(folder.path(), "--data .").unwrap_err();
    assert!(complaint.contains("\"cat\"") && complaint.contains("`--allow-empty`"), "{complaint}");
    assert!(classify(folder.path(), "--data . --allow-empty").unwrap().contains("in 2 classes, and 1 to test"));
    assert!(classify(folder.path(), "--data . --allow-empty --max-pixels 9").unwrap_err().contains("`--max-pixels`"));
    Ok(())
}
