//! Shows a job's status on the whole screen while that is ours to draw on, and otherwise as plain lines.

use std::time::Duration;

use anyhow::{Context, Result};

use super::plain::{self, Said};
use super::screen::{Event, Screen};
use super::status::Status;
use super::view::View;
use crate::output::say;

/// The longest that a signal, a new size or a fresh diagnosis waits.
const WAIT: Duration = Duration::from_millis(100);

#[derive(PartialEq, Eq)]
pub(super) enum Wish {
    Stay,
    Quit,
}

pub(super) struct Display {
    screen: Option<Screen>,
    view: View,
    said: Option<Said>,
    /// Whether what is shown is out of date.
    is_stale: bool,
}

impl Display {
    pub(super) fn new() -> Self {
        Self { screen: None, view: View::default(), said: None, is_stale: false }
    }

    pub(super) fn set(&mut self, status: Status) {
        self.view.set(status);
        self.is_stale = true;
    }

    /// On the screen it stays in view, and is printed afterwards.
    pub(super) fn warn(&mut self, line: String) {
        if self.screen.is_some() {
            (self.view.warning, self.is_stale) = (Some(line), true);
        } else {
            say(&line);
        }
    }

    /// Shows what is new, and then waits a moment for the user.
    pub(super) fn attend(&mut self) -> Result<Wish> {
        // `fg` may have given this process the terminal.
        if self.screen.is_none() {
            self.screen = Screen::open().context("cannot set up the terminal")?;
            self.is_stale |= self.screen.is_some();
        }
        let is_stale = std::mem::take(&mut self.is_stale);
        let Some(screen) = &mut self.screen else {
            if let Some(status) = self.view.status().filter(|_| is_stale) {
                plain::print_if_new(status, &mut self.said);
            }
            std::thread::sleep(WAIT);
            return Ok(Wish::Stay);
        };
        // Drawing fails once the terminal has been closed.
        if is_stale && screen.draw(|frame| self.view.draw(frame)).is_err() {
            return Ok(Wish::Quit);
        }
        for event in screen.events(WAIT) {
            self.is_stale = true;
            match event {
                Event::Quit => return Ok(Wish::Quit),
                Event::Up => self.view.choose_by(-1),
                Event::Down => self.view.choose_by(1),
                Event::Resized => {}
                Event::Suspend => {
                    self.screen = None;
                    signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGTSTP)?;
                }
            }
        }
        Ok(Wish::Stay)
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.screen = None;
        self.view.warning.iter().for_each(|line| say(line));
    }
}
