mod distributed;
mod recovery;
mod differential;
mod slt;
mod text;
