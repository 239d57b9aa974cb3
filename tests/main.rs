mod differential;
mod distributed;
mod recovery;
mod slt;
mod text;
