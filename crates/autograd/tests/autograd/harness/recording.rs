//! Comparing rows with PyTorch's results, which `scripts/record_ops.py` has recorded in `table/recording.txt`.
//!
//! The file is a list of cases with blank lines between them. A case is a heading, and then a line for each tensor:
//!
//! ```text
//! square | F64 [[2]] from -2 to 2 | 1b0c44e7 | values and gradients | square
//! output F64 [2] 0.222912360003 1.11456180002
//! gradient F64 [2] -0.590169943749 0
//! ```
//!
//! The heading holds the row's name, its inputs, their checksum, what is compared, and PyTorch's function. So a change
//! to any of them makes a case that has no recording. A complex element is written as two numbers. Each input has
//! a gradient's line, which is `gradient none` if PyTorch has no such derivative.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tapegrad_tensor::{DType, Result, Tensor, ensure};

use super::case::{Case, cases};
use super::{Row, compare, differentiate, scramble};

/// What brings the recording up to date.
pub(crate) const COMMAND: &str = "python3 scripts/record_ops.py";

/// The lines of tensors under each heading.
static RECORDING: LazyLock<BTreeMap<String, Vec<String>>> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/autograd/table/recording.txt");
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}. Run `{COMMAND}`."));
    let lines: Vec<String> = text.lines().filter(|line| !line.starts_with('#')).map(String::from).collect();
    let blocks = lines.split(String::is_empty).filter_map(<[String]>::split_first);
    blocks.map(|(heading, tensors)| (heading.clone(), tensors.to_vec())).collect()
});

/// A message for each case of the row that has no recording, or that disagrees with it.
pub(super) fn disagreements(row: &Row) -> Vec<String> {
    let mut messages = Vec::new();
    for (heading, case) in headed_cases(row) {
        let place = format!("{} on {}", row.name, case.description);
        match RECORDING.get(&heading).map(|lines| check(row, &case, lines)) {
            None => messages.push(format!("{place} is new or has changed. Run `{COMMAND}`, which needs PyTorch.")),
            Some(Err(error)) => messages.push(format!("{place} disagrees with PyTorch: {error}")),
            Some(Ok(())) => {}
        }
    }
    messages
}

/// The headings in the recording that belong to none of the rows.
pub(crate) fn unused(rows: &[Row]) -> Vec<&'static String> {
    let used: BTreeMap<String, Case> = rows.iter().flat_map(headed_cases).collect();
    RECORDING.keys().filter(|heading| !used.contains_key(*heading)).collect()
}

/// All cases in the recording's format, with their inputs in the place of the results.
pub(crate) fn request(rows: &[Row]) -> String {
    let cases = rows.iter().flat_map(headed_cases);
    cases.map(|(heading, case)| format!("{heading}\n{}\n", input_lines(&case))).collect()
}

fn headed_cases(row: &Row) -> Vec<(String, Case)> {
    let Some(function) = row.torch else { return Vec::new() };
    let headed = |case: Case| {
        let checksum =
            input_lines(&case).bytes().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        let compared = if case.has_gradients { "values and gradients" } else { "values" };
        (format!("{} | {} | {checksum:08x} | {compared} | {function}", row.name, case.description), case)
    };
    cases(row).unwrap().into_iter().map(headed).collect()
}

fn check(row: &Row, case: &Case, lines: &[String]) -> Result<()> {
    let recorded = |role: &'static str| lines.iter().filter_map(move |line| line.strip_prefix(role));
    let outputs = recorded("output ").map(parse_tensor).collect::<Result<Vec<_>>>()?;
    check_tensors(&(row.function)(&case.inputs)?, &outputs)?;

    let strided = case.inputs.iter().map(scramble).collect::<Result<Vec<_>>>()?;
    check_tensors(&(row.function)(&strided)?, &outputs).map_err(|error| error.within("a strided run"))?;

    if case.has_gradients {
        let (_, gradients) = differentiate(row, &case.inputs)?;
        for (position, text) in recorded("gradient ").enumerate().filter(|&(_, text)| text != "none") {
            let gradient = gradients[position].clone().map_or_else(|| case.inputs[position].zeros_like(), Ok)?;
            check_tensors(&[gradient], &[parse_tensor(text)?])
                .map_err(|error| error.within(format_args!("the gradient of input {position}")))?;
        }
    }
    Ok(())
}

fn check_tensors(actual: &[Tensor], expected: &[Tensor]) -> Result<()> {
    let dtypes = |tensors: &[Tensor]| tensors.iter().map(Tensor::dtype).collect::<Vec<_>>();
    let found = dtypes(actual);
    let wanted = dtypes(expected);
    ensure!(found == wanted, DType, "table", "the dtypes are {found:?}, and not {wanted:?}");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        compare::one(index, actual, expected, tolerance(expected.dtype()))?;
    }
    Ok(())
}

/// The error allowed, against a result's largest element.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        // The recording has twelve digits, and two are left for another order of arithmetic.
        DType::F64 | DType::Complex128 => 1e-10,
        // About eight units in the last place.
        DType::F32 | DType::Complex64 => 1e-6,
        _ => 0.0,
    }
}

fn input_lines(case: &Case) -> String {
    case.inputs.iter().map(|input| format!("input {}\n", format_tensor(input).unwrap())).collect()
}

fn format_tensor(tensor: &Tensor) -> Result<String> {
    let parts = if tensor.is_complex() { tensor.view_as_real()? } else { tensor.clone() };
    let numbers: String = parts.to_vec::<f64>()?.iter().map(|number| format!(" {number}")).collect();
    Ok(format!("{:?} {:?}{numbers}", tensor.dtype(), tensor.shape()))
}

fn parse_tensor(text: &str) -> Result<Tensor> {
    let (dtype, rest) = text.split_once(" [").expect("a dtype and a shape");
    let (shape, numbers) = rest.split_once(']').expect("a shape and numbers");
    let dtype = *DType::ALL.iter().find(|known| format!("{known:?}") == dtype).expect("a dtype");
    let shape: Vec<usize> = shape.split_terminator(", ").map(|size| size.parse().expect("a size")).collect();
    let numbers: Vec<f64> = numbers.split_whitespace().map(|number| number.parse().expect("a number")).collect();
    if dtype.is_complex() {
        Tensor::from_slice(&numbers, [shape, vec![2]].concat())?.view_as_complex()?.to(dtype)
    } else {
        Tensor::from_slice(&numbers, shape)?.to(dtype)
    }
}
