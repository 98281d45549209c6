// A delay line. It has no reset, so that it can lie in shift-register LUTs.
module hg_delay #(
    parameter int BITS = 1,
    parameter int CYCLES = 1
) (
    input logic clk,
    input logic [BITS-1:0] in,
    output logic [BITS-1:0] out
);
    for (genvar i = 0; i <= CYCLES; i++) begin : stage
        logic [BITS-1:0] value;
        if (i == 0) begin : source
            assign value = in;
        end else begin : register
            always_ff @(posedge clk) value <= stage[i-1].value;
        end
    end
    if (CYCLES == 0) begin : direct
        wire unused = clk;
    end
    assign out = stage[CYCLES].value;
endmodule
