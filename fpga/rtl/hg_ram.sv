// A simple dual-port memory with an output register: a read takes RAM_CYCLES. No user reads a word as it is written.
module hg_ram #(
    parameter int BITS = 32,
    parameter int ADDRESS_BITS = 9
) (
    input logic clk,
    input logic write,
    input logic [ADDRESS_BITS-1:0] write_address,
    input logic [BITS-1:0] write_data,
    input logic [ADDRESS_BITS-1:0] read_address,
    output logic [BITS-1:0] read_data
);
    logic [BITS-1:0] words[2**ADDRESS_BITS];
    logic [BITS-1:0] word;

    always_ff @(posedge clk) begin
        if (write) words[write_address] <= write_data;
        word <= words[read_address];
        read_data <= word;
    end
endmodule
