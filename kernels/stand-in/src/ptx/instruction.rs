//! One instruction, and the reading of its name.

use std::ops::Range;

/// A register, or a constant.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(usize),
    Constant(usize),
}

/// The registers that hold `%tid.x`, `%ctaid.x`, `%nctaid.x` and `%ntid.x` are the first.
pub(super) const SPECIAL_REGISTERS: [&str; 4] = ["%tid.x", "%ctaid.x", "%nctaid.x", "%ntid.x"];

macro_rules! names {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident $($name:literal)|*,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum $enum { $($variant,)* }

        impl $enum {
            fn named(name: &str) -> Option<Self> {
                match name {
                    $($($name)|* => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

names! {
    Opcode {
        Abs "abs", Add "add", AddCarry "addc", And "and", Atomic "atom", Barrier "bar" | "barrier", BitsExtract "bfe",
        BitsInsert "bfi", Branch "bra", Call "call", CopySign "copysign", Convert "cvt", ConvertAddress "cvta",
        Cos "cos", Div "div", Exp2 "ex2", FunnelShift "shf", LeadingZeros "clz", Load "ld", Log2 "lg2", Max "max",
        Min "min", Move "mov", Mul "mul", MulAdd "mad" | "fma", MulAddCarry "madc", Neg "neg", Not "not", Ones "popc",
        Or "or", Permute "prmt", Reciprocal "rcp", Rem "rem", Return "ret", ReciprocalRoot "rsqrt", Root "sqrt",
        Select "selp", Compare "setp", ShiftLeft "shl", ShiftRight "shr", Shuffle "shfl", Sin "sin", Store "st",
        Sub "sub", SubBorrow "subc", Tanh "tanh", Trap "trap", Xor "xor",
    }
}

names! {
    /// For floats, `unordered` says what a NaN gives.
    Comparison {
        Equal "eq" | "equ", NotEqual "ne" | "neu", Less "lt" | "ltu", LessOrEqual "le" | "leu", Greater "gt" | "gtu",
        GreaterOrEqual "ge" | "geu", Always "num", Never "nan",
    }
}

names! {
    Rounding { Nearest "rn" | "rni", Zero "rz" | "rzi", Down "rm" | "rmi", Up "rp" | "rpi", }
}

names! {
    /// `Parameter` is the kernel's. The parameters of a function are in the frame, and so `Local`.
    Space { Global "global" | "const", Shared "shared", Local "local", Parameter "param", }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Unsigned,
    Signed,
    Float,
    Brain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Type {
    pub(super) kind: Kind,
    pub(super) bits: u32,
}

impl Type {
    pub(super) fn named(name: &str) -> Option<Self> {
        let (kind, bits) = match name {
            "pred" => (Kind::Unsigned, "1"),
            "bf16" => (Kind::Brain, "16"),
            _ => match name.split_at_checked(1)? {
                ("u" | "b", bits) => (Kind::Unsigned, bits),
                ("s", bits) => (Kind::Signed, bits),
                ("f", bits) => (Kind::Float, bits),
                _ => return None,
            },
        };
        Some(Self { kind, bits: bits.parse().ok()? })
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::Brain)
    }

    /// The low bits of `value`, extended as an integer of this type.
    #[inline(always)]
    pub(super) fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.kind == Kind::Signed { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
    }
}

/// The words of a name that are just present or not.
#[derive(Clone, Copy, Default)]
pub(super) struct Flags {
    pub(super) approximate: bool,
    pub(super) flushes: bool,
    pub(super) saturates: bool,
    pub(super) high: bool,
    pub(super) wide: bool,
    pub(super) sets_carry: bool,
    pub(super) to_integer: bool,
    pub(super) unordered: bool,
    pub(super) of_warp: bool,
    pub(super) swaps: bool,
    pub(super) leftwards: bool,
    pub(super) from_generic: bool,
}

#[derive(Clone)]
pub(super) struct Instruction {
    pub(super) opcode: Opcode,
    /// That of the result, and for a conversion that of the operand.
    pub(super) types: [Type; 2],
    pub(super) flags: Flags,
    pub(super) comparison: Option<Comparison>,
    pub(super) rounding: Option<Rounding>,
    /// `None` for a generic address.
    pub(super) space: Option<Space>,
    /// The predicate that it runs under, and the value that it needs.
    pub(super) guard: Option<(usize, bool)>,
    /// The registers that it writes: several for a vector.
    pub(super) results: Vec<usize>,
    /// An address comes first, and a vector's parts follow one another.
    pub(super) operands: Vec<Operand>,
    /// What is added to the address.
    pub(super) offset: u64,
    /// Where a branch or a call goes.
    pub(super) target: usize,
    /// For a call, the bytes of the frame that are copied before it jumps, each with where they go.
    pub(super) copies: Vec<(Range<usize>, usize)>,
    /// About how many machine instructions it takes.
    pub(super) cost: u64,
}

impl Instruction {
    /// From a name such as `ld.global.v4.f32`. It has no operands yet.
    pub(super) fn named(name: &str) -> Self {
        let mut words = name.split('.');
        let opcode = words.next().and_then(Opcode::named).unwrap_or_else(|| panic!("there is no instruction {name}"));
        let words: Vec<&str> = words.collect();
        let has = |word| words.contains(&word);
        let mut types = words.iter().filter_map(|word| Type::named(word));
        let understood =
            "approx ftz sat hi lo wide cc warp cas add l r wrap to sync uni idx nc full v2 v4 volatile cta";
        for word in &words {
            let is_known = understood.split(' ').any(|known| known == *word)
                || Type::named(word).is_some()
                || Comparison::named(word).is_some()
                || Rounding::named(word).is_some()
                || Space::named(word).is_some();
            assert!(is_known, "{word} is not understood in {name}");
        }
        let flags = Flags {
            approximate: has("approx") || has("full"),
            flushes: has("ftz"),
            saturates: has("sat"),
            high: has("hi"),
            wide: has("wide"),
            sets_carry: has("cc"),
            to_integer: ["rni", "rzi", "rmi", "rpi"].into_iter().any(has),
            unordered: ["equ", "neu", "ltu", "leu", "gtu", "geu", "nan"].into_iter().any(has),
            of_warp: has("warp"),
            swaps: has("cas"),
            leftwards: has("l"),
            from_generic: has("to"),
        };
        Self {
            opcode,
            types: [(); 2].map(|()| types.next().unwrap_or_default()),
            flags,
            comparison: words.iter().find_map(|word| Comparison::named(word)),
            rounding: words.iter().find_map(|word| Rounding::named(word)),
            space: words.iter().find_map(|word| Space::named(word)),
            guard: None,
            results: Vec::new(),
            operands: Vec::new(),
            offset: 0,
            target: 0,
            copies: Vec::new(),
            cost: 0,
        }
    }

    /// Moves cost nothing, as registers are renamed, and a kernel's parameter is an operand of its user. A GPU has no
    /// divider, and adds 64-bit integers in two steps.
    pub(super) fn estimate_cost(&self) -> u64 {
        let [result, source] = self.types;
        let is_long = result.bits == 64 && !result.is_float() && !self.flags.wide;
        let is_direct = matches!(self.operands.first(), Some(Operand::Constant(_)));
        match self.opcode {
            Opcode::Move | Opcode::ConvertAddress => 0,
            Opcode::Convert if !result.is_float() && !source.is_float() => 0,
            Opcode::Load if self.space == Some(Space::Parameter) && is_direct => 0,
            Opcode::Load | Opcode::Store => 1,
            Opcode::Div if self.flags.approximate => 2,
            Opcode::Div | Opcode::Root | Opcode::Reciprocal if result.is_float() && !self.flags.approximate => 8,
            Opcode::Div | Opcode::Rem if is_long => 70,
            Opcode::Div | Opcode::Rem => 17,
            Opcode::Mul if is_long => 3,
            _ => 1 + u64::from(is_long),
        }
    }
}
