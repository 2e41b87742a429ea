//! The instructions that compute one register from others.

use half::{bf16, f16};

use super::instruction::{Comparison, Instruction, Kind, Opcode, Rounding, Type};
use super::{Lanes, WARP};

/// Runs `body` for each lane whose bit is set.
#[inline(always)]
pub(super) fn each_lane(mut lanes: u32, mut body: impl FnMut(usize)) {
    while lanes != 0 {
        body(lanes.trailing_zeros() as usize % WARP);
        lanes &= lanes - 1;
    }
}

/// The registers of one instruction. The result may be one of the operands.
pub(super) struct Step {
    pub(super) lanes: u32,
    pub(super) result: *mut Lanes,
    pub(super) operands: [*const Lanes; 4],
}

impl Step {
    #[inline(always)]
    fn map_lanes(&self, mut function: impl FnMut(usize, [u64; 4]) -> u64) {
        let [a, b, c, d] = self.operands;
        each_lane(self.lanes, |lane| unsafe {
            (*self.result)[lane] = function(lane, [(*a)[lane], (*b)[lane], (*c)[lane], (*d)[lane]]);
        });
    }

    #[inline(always)]
    fn map(&self, function: impl Fn([u64; 4]) -> u64) {
        self.map_lanes(|_, operands| function(operands));
    }

    pub(super) fn run(&self, instruction: &Instruction, carries: &mut Lanes) {
        let [own, _] = instruction.types;
        match instruction.opcode {
            Opcode::Move => self.map(|[a, ..]| a),
            Opcode::Select => self.map(|[a, b, condition, _]| if condition & 1 == 1 { a } else { b }),
            Opcode::Compare => self.compare(instruction),
            Opcode::Convert => self.map(|[a, ..]| convert(instruction, a)),
            _ if own.is_float() && own.bits == 32 => self.singles(instruction),
            _ if own.is_float() => self.doubles(instruction),
            _ => self.integers(instruction, carries),
        }
    }

    fn compare(&self, instruction: &Instruction) {
        let [own, _] = instruction.types;
        // What less, equal and greater give.
        let outcomes = match instruction.comparison.expect("a comparison names its kind") {
            Comparison::Equal => [0, 1, 0],
            Comparison::NotEqual => [1, 0, 1],
            Comparison::Less => [1, 0, 0],
            Comparison::LessOrEqual => [1, 1, 0],
            Comparison::Greater => [0, 0, 1],
            Comparison::GreaterOrEqual => [0, 1, 1],
            Comparison::Always => [1; 3],
            Comparison::Never => [0; 3],
        };
        let outcome = |order: std::cmp::Ordering| outcomes[(order as i8 + 1) as usize];
        let unordered = instruction.flags.unordered.into();
        match own.kind {
            Kind::Unsigned => self.map(|[a, b, ..]| outcome(own.extend(a).cmp(&own.extend(b)))),
            Kind::Signed => self.map(|[a, b, ..]| outcome((own.extend(a) as i64).cmp(&(own.extend(b) as i64)))),
            _ => self.map(|[a, b, ..]| float(own, a).partial_cmp(&float(own, b)).map_or(unordered, outcome)),
        }
    }

    fn integers(&self, instruction: &Instruction, carries: &mut Lanes) {
        let [own, _] = instruction.types;
        let flags = instruction.flags;
        let is_signed = own.kind == Kind::Signed;
        let wide = |a: u64| if is_signed { i128::from(own.extend(a) as i64) } else { i128::from(own.extend(a)) };
        let unsigned = Type { kind: Kind::Unsigned, ..own };
        let product = |a, b| (wide(a).wrapping_mul(wide(b)) >> if flags.high { own.bits } else { 0 }) as u64;
        let takes_carry = matches!(instruction.opcode, Opcode::AddCarry | Opcode::SubBorrow | Opcode::MulAddCarry);
        if takes_carry || flags.sets_carry {
            return self.map_lanes(|lane, [a, b, c, _]| {
                let carry = i128::from(if takes_carry { carries[lane] } else { 0 });
                let term = |value| i128::from(unsigned.extend(value));
                let total = match instruction.opcode {
                    Opcode::Add | Opcode::AddCarry => term(a) + term(b) + carry,
                    Opcode::Sub | Opcode::SubBorrow => term(a) - term(b) - carry,
                    _ => term(product(a, b)) + term(c) + carry,
                };
                if flags.sets_carry {
                    carries[lane] = (total >> own.bits & 1) as u64;
                }
                total as u64
            });
        }
        let low_bits = |count: u64| u64::MAX.checked_shr(64u32.saturating_sub(count as u8 as u32)).unwrap_or(0);
        match instruction.opcode {
            Opcode::Add => self.map(|[a, b, ..]| a.wrapping_add(b)),
            Opcode::Sub => self.map(|[a, b, ..]| a.wrapping_sub(b)),
            Opcode::Mul if !flags.high && !flags.wide => self.map(|[a, b, ..]| a.wrapping_mul(b)),
            Opcode::Mul => self.map(|[a, b, ..]| product(a, b)),
            Opcode::MulAdd => self.map(|[a, b, c, _]| product(a, b).wrapping_add(c)),
            // A GPU's division by zero gives some number, and does not trap.
            Opcode::Div => self.map(|[a, b, ..]| wide(a).checked_div(wide(b)).unwrap_or(-1) as u64),
            Opcode::Rem => self.map(|[a, b, ..]| wide(a).checked_rem(wide(b)).unwrap_or(-1) as u64),
            Opcode::Abs => self.map(|[a, ..]| wide(a).unsigned_abs() as u64),
            Opcode::Neg => self.map(|[a, ..]| a.wrapping_neg()),
            Opcode::Min => self.map(|[a, b, ..]| wide(a).min(wide(b)) as u64),
            Opcode::Max => self.map(|[a, b, ..]| wide(a).max(wide(b)) as u64),
            Opcode::And => self.map(|[a, b, ..]| a & b),
            Opcode::Or => self.map(|[a, b, ..]| a | b),
            Opcode::Xor => self.map(|[a, b, ..]| a ^ b),
            Opcode::Not => self.map(|[a, ..]| !a),
            Opcode::ShiftLeft => self.map(|[a, b, ..]| a.checked_shl(b as u32).unwrap_or(0)),
            Opcode::ShiftRight => self.map(|[a, b, ..]| (wide(a) >> (b as u32).min(64)) as u64),
            Opcode::FunnelShift if flags.leftwards => self.map(|[a, b, c, _]| pair(a, b) << (c & 31) >> 32),
            Opcode::FunnelShift => self.map(|[a, b, c, _]| pair(a, b) >> (c & 31)),
            Opcode::BitsExtract => self.map(|[a, from, count, _]| {
                Type { bits: count as u8 as u32, ..own }.extend(own.extend(a) >> from as u8)
            }),
            Opcode::BitsInsert => self.map(|[a, b, from, count]| {
                let field = low_bits(count) << from as u8;
                b & !field | a << from as u8 & field
            }),
            Opcode::LeadingZeros => self.map(|[a, ..]| (unsigned.extend(a).leading_zeros() - (64 - own.bits)).into()),
            Opcode::Ones => self.map(|[a, ..]| unsigned.extend(a).count_ones().into()),
            Opcode::Permute => self.map(|[a, b, choices, _]| {
                let byte = |place: usize| {
                    let choice = choices >> (4 * place);
                    let byte = pair(a, b).to_le_bytes()[choice as usize & 7];
                    if choice & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
                };
                u32::from_le_bytes(std::array::from_fn(byte)).into()
            }),
            opcode => panic!("{opcode:?} does not take {own:?}"),
        }
    }

    fn singles(&self, instruction: &Instruction) {
        let flags = instruction.flags;
        let flushed = |x: f32| if flags.flushes && x.is_subnormal() { 0f32.copysign(x) } else { x };
        self.map(|[a, b, c, _]| {
            let [a, b, c] = [a, b, c].map(|bits| flushed(f32::from_bits(bits as u32)));
            let result = match (instruction.opcode, instruction.rounding) {
                (Opcode::Neg, _) => -a,
                (Opcode::Abs, _) => a.abs(),
                (Opcode::CopySign, _) => b.copysign(a),
                (Opcode::MulAdd, Some(Rounding::Nearest)) => a.mul_add(b, c),
                // The product of two singles is an exact double.
                (Opcode::MulAdd, Some(rounding)) => {
                    single(sum(f64::from(a) * f64::from(b), c.into(), rounding), rounding)
                }
                // A double has so many more bits that rounding it again gives the nearest single.
                (opcode, rounding) => {
                    let rounding = rounding.unwrap_or(Rounding::Nearest);
                    single(double(opcode, rounding, [a, b, c].map(f64::from)), rounding)
                }
            };
            flushed(if flags.saturates { saturated(result.into()) as f32 } else { result }).to_bits().into()
        });
    }

    fn doubles(&self, instruction: &Instruction) {
        let rounding = instruction.rounding.unwrap_or(Rounding::Nearest);
        let is_supported = matches!(instruction.opcode, Opcode::Add | Opcode::Sub) || rounding == Rounding::Nearest;
        assert!(is_supported && instruction.types[0].bits == 64, "{:?} has an unknown form", instruction.opcode);
        self.map(|[a, b, c, _]| double(instruction.opcode, rounding, [a, b, c].map(f64::from_bits)).to_bits());
    }
}

/// Two 32-bit words, low first.
fn pair(low: u64, high: u64) -> u64 {
    high << 32 | low & 0xffff_ffff
}

#[inline(always)]
fn double(opcode: Opcode, rounding: Rounding, [a, b, c]: [f64; 3]) -> f64 {
    match opcode {
        Opcode::Add => sum(a, b, rounding),
        Opcode::Sub => sum(a, -b, rounding),
        Opcode::Mul => a * b,
        Opcode::MulAdd => a.mul_add(b, c),
        Opcode::Div => a / b,
        Opcode::Abs => a.abs(),
        Opcode::Neg => -a,
        Opcode::CopySign => b.copysign(a),
        // Of two zeros, the negative one is the smaller.
        Opcode::Min if a == b => f64::from_bits(a.to_bits() | b.to_bits()),
        Opcode::Max if a == b => f64::from_bits(a.to_bits() & b.to_bits()),
        Opcode::Min => a.min(b),
        Opcode::Max => a.max(b),
        Opcode::Exp2 => a.exp2(),
        Opcode::Log2 => a.log2(),
        Opcode::Reciprocal => a.recip(),
        Opcode::Root => a.sqrt(),
        Opcode::ReciprocalRoot => a.sqrt().recip(),
        Opcode::Sin => a.sin(),
        Opcode::Cos => a.cos(),
        Opcode::Tanh => a.tanh(),
        _ => panic!("{opcode:?} does not take floats"),
    }
}

/// Whether the nearest number must give way to the one below or above it, when it lacks `error` of the true value.
#[inline(always)]
fn correction(nearest: f64, error: f64, rounding: Rounding) -> i8 {
    match rounding {
        Rounding::Down if error < 0.0 => -1,
        Rounding::Up if error > 0.0 => 1,
        Rounding::Zero if nearest > 0.0 && error < 0.0 => -1,
        Rounding::Zero if nearest < 0.0 && error > 0.0 => 1,
        _ => 0,
    }
}

#[inline(always)]
fn sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    let nearest = a + b;
    if rounding == Rounding::Nearest {
        return nearest;
    }
    // Knuth's exact error of a sum.
    let part = nearest - a;
    let error = (a - (nearest - part)) + (b - part);
    [nearest.next_down(), nearest, nearest.next_up()][(correction(nearest, error, rounding) + 1) as usize]
}

#[inline(always)]
fn single(value: f64, rounding: Rounding) -> f32 {
    let nearest = value as f32;
    match correction(nearest.into(), value - f64::from(nearest), rounding) {
        0 => nearest,
        1 => nearest.next_up(),
        _ => nearest.next_down(),
    }
}

fn saturated(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

#[inline(always)]
fn float(own: Type, bits: u64) -> f64 {
    match (own.kind, own.bits) {
        (Kind::Brain, _) => bf16::from_bits(bits as u16).into(),
        (_, 16) => f16::from_bits(bits as u16).into(),
        (_, 32) => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

#[inline(always)]
fn convert(instruction: &Instruction, bits: u64) -> u64 {
    let [to, from] = instruction.types;
    let rounding = instruction.rounding.unwrap_or(Rounding::Nearest);
    if !from.is_float() {
        let integer = from.extend(bits);
        let integer = if from.kind == Kind::Signed { i128::from(integer as i64) } else { i128::from(integer) };
        return match (to.is_float(), to.bits) {
            (false, _) => to.extend(integer as u64),
            (true, 32) => (integer as f32).to_bits().into(),
            (true, _) => (integer as f64).to_bits(),
        };
    }
    let mut value = float(from, bits);
    if instruction.flags.to_integer {
        value = match rounding {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        };
    }
    if instruction.flags.saturates && to.is_float() {
        value = saturated(value);
    }
    match (to.kind, to.bits) {
        (Kind::Brain, _) => bf16::from_f32(value as f32).to_bits().into(),
        (Kind::Float, 16) => f16::from_f32(value as f32).to_bits().into(),
        (Kind::Float, 32) => single(value, rounding).to_bits().into(),
        (Kind::Float, _) => value.to_bits(),
        // Where either side has 64 bits, NaN gives the sign bit alone.
        _ if value.is_nan() && from.bits.max(to.bits) == 64 => 1 << (to.bits - 1),
        (Kind::Signed, bits) => (value as i128).clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1) as u64,
        (Kind::Unsigned, bits) => (value as i128).clamp(0, (1 << bits) - 1) as u64,
    }
}
