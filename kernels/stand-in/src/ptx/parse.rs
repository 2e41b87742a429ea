//! From the text of a module to its list of instructions.

use std::collections::HashMap;
use std::ops::Range;

use super::instruction::{Instruction, Opcode, Operand, SPECIAL_REGISTERS, Space, Type};
use super::{Module, WARP};

const PUNCTUATION: &str = "{}()[],;:+=<>|@!";
/// Every variable and frame starts at a multiple of this, which is the largest access.
const ALIGNMENT: usize = 16;

pub(crate) fn parse(text: &str) -> Module {
    let module = Module { registers: SPECIAL_REGISTERS.len(), ..Module::default() };
    let special = SPECIAL_REGISTERS.into_iter().zip(0..).map(|(name, index)| (name, Symbol::Register(index)));
    let (constants, functions, calls) = Default::default();
    let mut parser =
        Parser { tokens: tokens(text), at: 0, module, scopes: vec![special.collect()], constants, functions, calls };
    while let Some(&token) = parser.tokens.get(parser.at) {
        match token {
            ".global" | ".const" | ".shared" => parser.variable(),
            ".func" | ".entry" => parser.function(),
            _ => parser.at += 1,
        }
    }
    parser.link()
}

fn tokens(text: &str) -> Vec<&str> {
    let code = text.lines().map(|line| line.split("//").next().unwrap_or_default());
    let mut tokens = Vec::new();
    for word in code.flat_map(str::split_whitespace) {
        for piece in word.split_inclusive(|letter| PUNCTUATION.contains(letter)) {
            let has_mark = piece.ends_with(|letter| PUNCTUATION.contains(letter));
            let (name, mark) = piece.split_at(piece.len() - usize::from(has_mark));
            tokens.extend([name, mark].into_iter().filter(|token| !token.is_empty()));
        }
    }
    tokens
}

fn number(token: &str) -> Option<u64> {
    let (sign, digits) = token.strip_prefix('-').map_or((1, token), |digits| (u64::MAX, digits));
    let digits = digits.trim_end_matches('U');
    let value = match digits.split_at_checked(2) {
        // Floats are written as their bits.
        Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", bits)) => u64::from_str_radix(bits, 16),
        _ => digits.parse(),
    };
    value.ok().map(|value| value.wrapping_mul(sign))
}

#[derive(Clone)]
enum Symbol {
    Register(usize),
    /// Its address within the space.
    Variable(Space, Range<usize>),
}

/// Where a function's arguments and results lie in the frame, and where its code is.
#[derive(Default)]
struct Function {
    parameters: Vec<Range<usize>>,
    results: Vec<Range<usize>>,
    start: usize,
    /// The register that holds where it returns to.
    link: usize,
}

/// A call whose function may not have been seen yet. It is two instructions, of which the second fetches the results.
struct Call<'a> {
    at: usize,
    function: &'a str,
    arguments: Vec<Range<usize>>,
    results: Vec<Range<usize>>,
}

struct Parser<'a> {
    tokens: Vec<&'a str>,
    at: usize,
    module: Module,
    /// The module's, the function's, and then those of the blocks that are open.
    scopes: Vec<HashMap<&'a str, Symbol>>,
    constants: HashMap<u64, usize>,
    functions: HashMap<&'a str, Function>,
    calls: Vec<Call<'a>>,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> &'a str {
        self.at += 1;
        self.tokens[self.at - 1]
    }

    fn skip(&mut self, token: &str) -> bool {
        let is_next = self.tokens[self.at] == token;
        self.at += usize::from(is_next);
        is_next
    }

    fn skip_past(&mut self, token: &str) {
        while self.next() != token {}
    }

    fn number(&mut self) -> u64 {
        let token = self.next();
        number(token).unwrap_or_else(|| panic!("{token} is no number"))
    }

    /// Items that are separated by commas, up to and with `end`.
    fn list<T>(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while !self.skip(end) {
            items.push(item(self));
            self.skip(",");
        }
        items
    }

    fn define(&mut self, name: &'a str, symbol: Symbol) {
        self.scopes.last_mut().expect("the module's scope is never closed").insert(name, symbol);
    }

    /// A variable's name, the bytes of an element and of all, and its alignment.
    fn declaration(&mut self) -> (&'a str, [usize; 3]) {
        let mut element = 0;
        let mut alignment = 0;
        while self.tokens[self.at].starts_with('.') {
            match self.next() {
                ".align" => alignment = self.number() as usize,
                word => element = Type::named(&word[1..]).map_or(element, |found| found.bits as usize / 8),
            }
        }
        let name = self.next();
        let count = if self.skip("[") { self.list("]", Self::number)[0] as usize } else { 1 };
        (name, [element, element * count, alignment.max(element)])
    }

    /// Declares a variable in the frame, or among the kernel's parameters.
    fn slot(&mut self, space: Space) -> Range<usize> {
        let (name, [_, len, alignment]) = self.declaration();
        let is_parameter = space == Space::Parameter;
        let end = if is_parameter { &mut self.module.parameter_bytes } else { &mut self.module.frame_bytes };
        let start = end.next_multiple_of(if is_parameter { alignment } else { ALIGNMENT });
        *end = start + len;
        self.define(name, Symbol::Variable(space, start..start + len));
        start..start + len
    }

    fn variable(&mut self) {
        let is_shared = self.tokens[self.at] == ".shared";
        let (name, [element, len, _]) = self.declaration();
        if is_shared {
            let start = self.module.shared_bytes;
            self.module.shared_bytes += len.next_multiple_of(ALIGNMENT);
            self.define(name, Symbol::Variable(Space::Shared, start..start + len));
            return self.skip_past(";");
        }
        let initial = self.list(";", Self::next).into_iter().filter_map(number);
        let mut bytes: Vec<u8> = initial.flat_map(|value| value.to_le_bytes().into_iter().take(element)).collect();
        bytes.resize(len.next_multiple_of(ALIGNMENT), 0);
        let memory: Box<[u128]> = bytes.as_chunks().0.iter().map(|&chunk| u128::from_le_bytes(chunk)).collect();
        let start = memory.as_ptr().expose_provenance();
        self.module.globals.push(memory);
        self.define(name, Symbol::Variable(Space::Global, start..start + len));
    }

    fn function(&mut self) {
        let is_kernel = self.next() == ".entry";
        self.scopes.push(HashMap::new());
        let space = if is_kernel { Space::Parameter } else { Space::Local };
        let slots = |parser: &mut Self| if parser.skip("(") { parser.list(")", |own| own.slot(space)) } else { vec![] };
        let results = slots(self);
        let name = self.next();
        let parameters = slots(self);
        while !matches!(self.tokens[self.at], "{" | ";") {
            self.at += 1;
        }
        if self.next() == "{" {
            let start = self.module.code.len();
            let link = self.new_register();
            if is_kernel {
                (self.module.name, self.module.entry) = (name.into(), start);
            }
            self.functions.insert(name, Function { parameters, results, start, link });
            self.body((!is_kernel).then_some(link));
        }
        self.scopes.truncate(1);
    }

    /// `link` is `None` for the kernel.
    fn body(&mut self, link: Option<usize>) {
        let mut labels = HashMap::new();
        let mut branches = Vec::new();
        self.scopes.push(HashMap::new());
        while self.scopes.len() > 2 {
            match self.tokens[self.at] {
                "{" => {
                    self.scopes.push(HashMap::new());
                    self.at += 1;
                }
                "}" => {
                    self.scopes.pop();
                    self.at += 1;
                }
                label if self.tokens[self.at + 1] == ":" => {
                    labels.insert(label, self.module.code.len());
                    self.at += 2;
                }
                ".reg" => self.registers(),
                ".param" | ".local" => {
                    self.slot(Space::Local);
                    self.skip_past(";");
                }
                ".shared" => self.variable(),
                directive if directive.starts_with('.') => self.skip_past(";"),
                _ => branches.extend(self.instruction(link)),
            }
        }
        for (at, label) in branches {
            self.module.code[at].target = labels[label];
        }
    }

    /// A range such as `%r<9>` declares nothing: its registers are made when they are first used.
    fn registers(&mut self) {
        self.at += 2;
        let names = self.list(";", Self::next);
        for name in names.iter().filter(|_| !names.contains(&"<")) {
            let register = self.new_register();
            self.define(name, Symbol::Register(register));
        }
    }

    fn new_register(&mut self) -> usize {
        self.module.registers += 1;
        self.module.registers - 1
    }

    fn symbol(&mut self, name: &'a str) -> Symbol {
        if let Some(symbol) = self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            return symbol.clone();
        }
        assert!(name == "_" || name.starts_with('%') && !name.contains('.'), "{name} is not declared");
        let symbol = Symbol::Register(self.new_register());
        self.scopes[1].insert(name, symbol.clone());
        symbol
    }

    /// The next operand, and the space of the variable whose address it is.
    fn operand(&mut self) -> (Operand, Option<Space>) {
        let token = self.next();
        let (value, space) = match number(token) {
            Some(value) => (value, None),
            None => match self.symbol(token) {
                Symbol::Register(register) => return (Operand::Register(register), None),
                Symbol::Variable(space, bytes) => (bytes.start as u64, Some(space)),
            },
        };
        let constants = &mut self.module.constants;
        let index = *self.constants.entry(value).or_insert_with(|| {
            constants.push([value; WARP]);
            constants.len() - 1
        });
        (Operand::Constant(index), space)
    }

    fn register(&mut self) -> usize {
        let (Operand::Register(register), _) = self.operand() else { panic!("a result is no register") };
        register
    }

    /// Adds the next instruction. For a branch, it gives that one's place and its label.
    fn instruction(&mut self, link: Option<usize>) -> Option<(usize, &'a str)> {
        let guard = self.skip("@").then(|| (!self.skip("!"), self.register()));
        let mut instruction = Instruction::named(self.next());
        instruction.guard = guard.map(|(wanted, register)| (register, wanted));
        let at = self.module.code.len();
        let mut branch = None;
        match instruction.opcode {
            Opcode::Branch => branch = Some((at, self.list(";", Self::next)[0])),
            Opcode::Call => {
                self.call(at);
                self.module.code.push(instruction.clone());
            }
            Opcode::Return => {
                instruction.operands.extend(link.map(Operand::Register));
                self.skip_past(";");
            }
            _ => self.operands(&mut instruction, link.is_some()),
        }
        instruction.cost = instruction.estimate_cost();
        self.module.code.push(instruction);
        branch
    }

    fn operands(&mut self, instruction: &mut Instruction, is_in_function: bool) {
        if !matches!(instruction.opcode, Opcode::Store | Opcode::Barrier | Opcode::Trap) {
            instruction.results = if self.skip("{") { self.list("}", Self::register) } else { vec![self.register()] };
            // A shuffle also says whether its lane was in range, which no kernel of ours asks.
            self.at += if self.skip("|") { 1 } else { 0 };
            self.skip(",");
        }
        self.list(";", |parser| {
            if parser.skip("{") {
                return instruction.operands.extend(parser.list("}", |parser| parser.operand().0));
            }
            let is_address = parser.skip("[");
            let (operand, space) = parser.operand();
            instruction.operands.push(operand);
            if is_address {
                instruction.offset = if parser.skip("+") { parser.number() } else { 0 };
                parser.skip_past("]");
                if instruction.space == Some(Space::Parameter) && (is_in_function || space == Some(Space::Local)) {
                    instruction.space = Some(Space::Local);
                }
            }
        });
    }

    fn call(&mut self, at: usize) {
        let slot = |parser: &mut Self| {
            let name = parser.next();
            let Symbol::Variable(_, bytes) = parser.symbol(name) else { panic!("{name} is no parameter") };
            bytes
        };
        let slots = |parser: &mut Self| {
            let slots = if parser.skip("(") { parser.list(")", slot) } else { Vec::new() };
            parser.skip(",");
            slots
        };
        let results = slots(self);
        let function = self.next();
        self.skip(",");
        let arguments = slots(self);
        self.skip_past(";");
        self.calls.push(Call { at, function, arguments, results });
    }

    fn link(mut self) -> Module {
        for Call { at, function, arguments, results } in self.calls {
            let function = &self.functions[function];
            let starts = |slots: &[Range<usize>]| slots.iter().map(|slot| slot.start).collect::<Vec<_>>();
            let [call, fetch, ..] = &mut self.module.code[at..] else { unreachable!("a call is two instructions") };
            call.copies = arguments.into_iter().zip(starts(&function.parameters)).collect();
            call.results = vec![function.link];
            call.target = function.start;
            fetch.copies = function.results.iter().cloned().zip(starts(&results)).collect();
            fetch.target = at + 2;
        }
        self.module.frame_bytes = self.module.frame_bytes.next_multiple_of(ALIGNMENT);
        self.module
    }
}
