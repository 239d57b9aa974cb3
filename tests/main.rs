mod distributed;
mod recovery;
