//! Takes over the terminal, reads its keys, and gives it back on every way out.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Once, PoisonError};
use std::time::Duration;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::style::Color;
use ratatui::{Frame, Terminal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH, SIGXCPU};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use crate::output::style_for;

/// These would end or stop the process with the terminal as it is. `Interrupt` has SIGINT and SIGTERM.
const CAUGHT: [i32; 7] = [SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGTSTP];

/// What there is to undo. A panic in any thread must be able to reach it.
static TAKEN: Mutex<Option<Taken>> = Mutex::new(None);
/// While this is set, the signals in [`CAUGHT`] act as if they were not.
static IS_GIVEN_BACK: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(AtomicBool::new(true)));

struct Taken {
    output: File,
    modes: Termios,
}

pub(super) enum Event {
    Quit,
    Up,
    Down,
    Resized,
    Suspend,
}

pub(super) struct Screen {
    /// Its own `drop` panics if the terminal has been closed.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<File>>>>,
    keyboard: File,
    signals: Signals,
    has_colour: bool,
}

impl Screen {
    /// None unless stdout or stderr is a terminal that can be drawn on, with this process in its foreground.
    pub(super) fn open() -> io::Result<Option<Self>> {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let stream = if stdout.is_terminal() { stdout.as_fd() } else { stderr.as_fd() };
        let is_fit = termios::tcgetwinsize(stream).is_ok_and(|size| size.ws_col > 0 && size.ws_row > 0)
            && termios::tcgetpgrp(stream).is_ok_and(|group| group == rustix::process::getpgrp())
            && std::env::var_os("TERM").is_some_and(|term| !term.is_empty() && term != "dumb");
        let Some(keyboard) = is_fit.then(|| File::open("/dev/tty").ok()).flatten() else { return Ok(None) };
        let mut output = File::from(stream.try_clone_to_owned()?);
        let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(BufWriter::new(output.try_clone()?)))?);
        let signals = Signals::new(CAUGHT.into_iter().chain([SIGWINCH]))?;
        let screen = Self { terminal, keyboard, signals, has_colour: style_for(&output).colour };
        prepare_ways_out();
        let mut modes = termios::tcgetattr(&output)?;
        IS_GIVEN_BACK.store(false, Ordering::SeqCst);
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Taken { output: output.try_clone()?, modes: modes.clone() });
        // Not raw mode, so that Ctrl-C and Ctrl-Z are still signals.
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        (modes.special_codes[SpecialCodeIndex::VMIN], modes.special_codes[SpecialCodeIndex::VTIME]) = (0, 0);
        termios::tcsetattr(&output, OptionalActions::Now, &modes)?;
        execute!(output, EnterAlternateScreen, Clear(ClearType::All), cursor::Hide)?;
        Ok(Some(screen))
    }

    pub(super) fn draw(&mut self, paint: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        // Another thread has panicked, and its message must stay in view.
        if IS_GIVEN_BACK.load(Ordering::SeqCst) {
            return Ok(());
        }
        let drawn = self.terminal.draw(|frame| {
            paint(frame);
            if !self.has_colour {
                frame
                    .buffer_mut()
                    .content
                    .iter_mut()
                    .for_each(|cell| (cell.fg, cell.bg) = (Color::Reset, Color::Reset));
            }
        });
        drawn.map(drop)
    }

    /// Waits up to `wait` for a key or a signal. crossterm's reader is not used, since it spins for ever on a terminal
    /// that has been closed.
    pub(super) fn events(&mut self, wait: Duration) -> Vec<Event> {
        let mut keyboard = [PollFd::new(&self.keyboard, PollFlags::IN)];
        let is_ready = poll(&mut keyboard, Timespec::try_from(wait).ok().as_ref()).is_ok_and(|count| count > 0);
        let (is_closed, mut typed) = (keyboard[0].revents().contains(PollFlags::HUP), [0; 256]);
        let mut events = match is_ready.then(|| rustix::io::read(&self.keyboard, &mut typed)) {
            Some(Ok(length)) if !is_closed => keys(&typed[..length]),
            Some(_) => vec![Event::Quit],
            None => Vec::new(),
        };
        events.extend(self.signals.pending().map(|signal| match signal {
            SIGWINCH => Event::Resized,
            SIGTSTP => Event::Suspend,
            _ => Event::Quit,
        }));
        events
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn keys(typed: &[u8]) -> Vec<Event> {
    let key = |end| match &typed[..end] {
        [.., 0x1b, b'[' | b'O', b'A'] | [.., b'k'] => Some(Event::Up),
        [.., 0x1b, b'[' | b'O', b'B'] | [.., b'j'] => Some(Event::Down),
        [.., b'q'] => Some(Event::Quit),
        _ => None,
    };
    (1..=typed.len()).filter_map(key).collect()
}

/// Not before a screen is opened, so that `nohup` keeps its effect on plain lines.
fn prepare_ways_out() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for signal in CAUGHT {
            // `Signals::new` has just caught the same ones, so this cannot fail.
            let _ = flag::register_conditional_default(signal, Arc::clone(&IS_GIVEN_BACK));
        }
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            print(panic);
        }));
    });
}

fn give_back() {
    let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner).take();
    if let Some(Taken { mut output, modes }) = taken {
        // After a resize, tmux would let some of the view through to the shell's screen.
        let _ = execute!(output, Clear(ClearType::All), LeaveAlternateScreen, cursor::Show);
        let _ = termios::tcsetattr(&output, OptionalActions::Now, &modes);
    }
    IS_GIVEN_BACK.store(true, Ordering::SeqCst);
}
