// A queue of eight words before an output register. Its user makes sure of the room.
module hg_queue #(
    parameter int BITS = 1
) (
    input logic clk,
    input logic reset,
    input logic push,
    input logic [BITS-1:0] in,
    output logic valid,
    input logic ready,
    output logic [BITS-1:0] out
);
    logic [BITS-1:0] words[8];
    logic [3:0] pushes, pops;

    always_ff @(posedge clk) begin
        if (push) begin
            words[pushes[2:0]] <= in;
            pushes <= pushes + 1'b1;
        end
        if (ready || !valid) begin
            valid <= pushes != pops;
            out <= words[pops[2:0]];
            if (pushes != pops) pops <= pops + 1'b1;
        end
        if (reset) {pushes, pops, valid} <= '0;
    end
endmodule
